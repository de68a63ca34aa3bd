"""The default test: all that needs no training on shared permutations, and a trained network."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ntk2st.data.pooled import Pooled
from ntk2st.errors import InputError, check_between, check_choice, check_integer
from ntk2st.methods.base import Method, as_tuple
from ntk2st.methods.permutations import MAX_PERMUTATIONS, PermutationTest, Verdict
from ntk2st.methods.sequential import Sequential
from ntk2st.methods.spectral import Spectral
from ntk2st.methods.statistics.columns import columns
from ntk2st.methods.statistics.fusion import MAX_WEIGHT, FeatureSet, fuse
from ntk2st.methods.statistics.local import local
from ntk2st.methods.statistics.pairs import pairs
from ntk2st.methods.statistics.ranks import Ranks
from ntk2st.methods.units import Units
from ntk2st.networks.fused import reuse_freed_memory
from ntk2st.seeding import Seed

_FUSED = ("columns", "pairs", "local", "spectral")
PARTS = (*_FUSED, "sequential")
_FEWEST_FEATURES = 3  # To train on. Two are seen whole by the statistics of pairs.
_DRAWS_BEYOND = 5  # Of the trained part's null, expected beyond its share of alpha.


@dataclass(frozen=True, kw_only=True)
class Auto(Method):
    """Fused statistics that need no training, and a trained network, by Bonferroni's inequality.

    The shares of alpha are fixed beforehand, so no label has a say in them.

    Attributes:
        parts: Any of ``"columns"``, ``"pairs"``, ``"local"`` and ``"spectral"``, which are fused
            on shared permutations, and ``"sequential"``, which trains.
        weights: For any fused part, a factor on the `WEIGHTS` of its statistics.
        trained_share: The share of alpha for ``"sequential"``. A tenth costs the fused parts
            next to no power, and an interaction that training finds at all it finds clearly.
        min_trained: The rows, or groups, that each sample needs for ``"sequential"`` to take
            part. With fewer it has too little to learn from.
        spectral: The options of that part.
        sequential: Likewise.

    Example:
        >>> Auto(parts=["columns", "spectral"], weights={"spectral": 2}).parts
        ('columns', 'spectral')
    """

    parts: Sequence[str] = PARTS
    weights: Mapping[str, float] = field(default_factory=dict, hash=False)
    trained_share: float = 0.1
    min_trained: int = 500
    spectral: Spectral = field(default_factory=Spectral)
    sequential: Sequential = field(default_factory=Sequential)

    def __post_init__(self) -> None:
        parts = as_tuple("parts", self.parts)
        for part in parts or [None]:
            check_choice("each of parts", part, PARTS)
        if not isinstance(self.weights, Mapping):
            raise InputError(f"weights must map parts to factors, got {self.weights!r}")
        for part in self.weights:
            check_choice("each part in weights", part, _FUSED)
        weights = {part: weight for part, weight in self.weights.items() if weight != 1}
        self._settle(parts=tuple(part for part in PARTS if part in parts), weights=weights)
        for part, weight in weights.items():
            check_choice("each part in weights", part, self._fused)
            check_between(f"the weight of {part}", weight, 0, MAX_WEIGHT)
        if weights and len(self._fused) == 1:
            raise InputError(f"weights need two parts to weigh, and only {min(weights)} is fused")
        check_between("trained_share", self.trained_share, 0, 1)
        check_integer("min_trained", self.min_trained, 2)
        for part, kind in [("spectral", Spectral), ("sequential", Sequential)]:
            if not isinstance(options := getattr(self, part), kind):
                raise InputError(f"{part} must be a {kind.__name__}, got {options!r}")
            if part not in parts and options.changed():
                raise InputError(f"{part} has options, but is not among the parts")
        shared = (self.trained_share, self.min_trained) != (Auto.trained_share, Auto.min_trained)
        if shared and not ("sequential" in parts and self._fused):
            raise InputError('trained_share and min_trained need "sequential" and another part')

    def __call__(self, pooled: Pooled, test: PermutationTest, seed: Seed) -> Verdict:
        if not self._fused:
            return self.sequential(pooled, test, seed)
        reuse_freed_memory()
        units = Units(pooled, seed.generator("permutations"))
        features = self.features(pooled, units)
        fused = fuse(features, units, test.n_permutations, self.weights)
        if features.get("pairs") == [] and (self.parts != PARTS or "pairs" in self.weights):
            idle = 'The part "pairs" had nothing to test: under two features vary.'
            fused = fused._replace(warnings=(idle,))
        if "sequential" not in self.parts:
            return fused
        if reason := self._why_untrained(pooled, test):
            asked = {"parts", "trained_share", "min_trained", "sequential"} & {*self.changed()}
            untrained = (f"No network was trained: {reason}.",) * bool(asked)
            return fused._replace(warnings=fused.warnings + untrained)
        # Levels under `least` belong to the fused parts alone. That spares training once they
        # have decided, and keeps the smallest p-value at 1/(B + 1).
        share, least = self.trained_share, min(test.alpha, 10 / (test.n_permutations + 1))
        if fused.pvalue <= (1 - share) * least * (1 + 1e-12):
            return fused
        draws = min(math.ceil(_DRAWS_BEYOND / (share * test.alpha) - 1.5), MAX_PERMUTATIONS)
        finer = replace(test, n_permutations=max(draws, test.n_permutations))
        trained = self.sequential(pooled, finer, seed)
        pvalues = min(1.0, float(fused.pvalue) / (1 - share)), float(trained.pvalue) / share
        verdict = fused if pvalues[0] <= pvalues[1] else trained
        return verdict._replace(
            pvalue=max(least, float(f"{min(pvalues):.12g}")),  # 0.005/0.1 must not exceed 0.05.
            null=verdict.null[: test.n_permutations],
            floor=fused.floor,
            warnings=fused.warnings,
        )

    def features(self, pooled: Pooled, units: Units) -> dict[str, list[FeatureSet]]:
        """The features and statistics of each part that needs no training."""
        ranks = Ranks(pooled.rows) if {"columns", "pairs"} & {*self.parts} else None
        makers = {
            "columns": lambda: columns(ranks, units) if ranks else [],
            "pairs": lambda: pairs(ranks, units) if ranks else [],
            "local": lambda: local(pooled.rows, units),
            "spectral": lambda: self.spectral.features(pooled, units),
        }
        return {part: makers[part]() for part in self._fused}

    @property
    def _fused(self) -> list[str]:
        return [part for part in self.parts if part in _FUSED]

    def _why_untrained(self, pooled: Pooled, test: PermutationTest) -> str:
        if pooled.smaller < self.min_trained:
            return f"a sample has fewer than min_trained={self.min_trained} rows or groups"
        if pooled.rows[0].numel() < _FEWEST_FEATURES and "pairs" in self.parts:
            return f"the other parts see all of rows with under {_FEWEST_FEATURES} features"
        if not test.reaches(1 / (test.n_permutations + 1) / (1 - self.trained_share)):
            return "the permutations are so few that the other parts need all of alpha"
        return ""
