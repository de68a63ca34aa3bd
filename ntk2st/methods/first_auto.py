"""The default test as version 0.1 had it, so that a study begun with it ends with it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from ntk2st.data.pooled import Pooled
from ntk2st.methods.auto import Auto
from ntk2st.methods.permutations import PermutationTest
from ntk2st.methods.spectral import Spectral
from ntk2st.methods.statistics.fusion import FeatureSet, Weight
from ntk2st.methods.units import MOST_UNITS, Units

_WEIGHTS = {
    "level of one column": 1.5,
    "level of many columns": 4.0,
    "spread of one column": 0.75,
    "spread of all columns": 1.25,
    "shape of one column": 1.5,
    "one correlation": 0.75,
    "many correlations": 0.5,
    "pattern of two columns": 3.0,
    "product of three columns": 0.3,
    "one fine neighbourhood": 1.0,
    "one wide neighbourhood": 1.5,
    "many wide neighbourhoods": 2.0,
}


@dataclass(frozen=True, kw_only=True)
class FirstAuto(Auto):
    """Fewer parts, other weights, more units, and training by autograd."""

    parts: Sequence[str] = ("columns", "pairs", "local", "spectral", "sequential")
    spectral: Spectral = field(default=Spectral(weights=(1.5, 3.0, 3.0, 1.0)))
    _units: ClassVar[int] = MOST_UNITS
    _fast: ClassVar[bool] = False
    _beyond: ClassVar[int] = 0

    @property
    def name(self) -> str:
        return "auto"

    def features(self, pooled: Pooled, units: Units) -> dict[str, list[FeatureSet]]:
        parts = super().features(pooled, units)
        for part in parts.keys() - {"spectral"}:
            parts[part] = [
                FeatureSet(means, [(Weight(_WEIGHTS[str(name)]), f) for name, f in statistics])
                for means, statistics in parts[part]
                if statistics[0][0] in _WEIGHTS
            ]
        return parts

    def _why_untrained(self, pooled: Pooled, test: PermutationTest, floor: float) -> str:
        few = "there are under 199 permutations" * (test.n_permutations < 199)
        return few or super()._why_untrained(pooled, test, floor)
