"""The zero-time statistic: what training would find, computed from the untrained kernel.

The kernel sees no label, so every row can be tested and the permutations are exact.
"""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from ntk2st import stats
from ntk2st.data.pooled import Pooled
from ntk2st.errors import InputError
from ntk2st.methods.fusion import Bank, fuse
from ntk2st.methods.units import Units
from ntk2st.methods.verdict import Verdict
from ntk2st.networks.fused import inner_products
from ntk2st.networks.scoring import as_input, score
from ntk2st.ntk.gradients import Gradients
from ntk2st.ntk.gram import Gram
from ntk2st.seeding import Seed
from ntk2st.tables import Table
from ntk2st.theory.dynamics import learned

_LANDMARKS = 512
# A time is given by the mode that it has just learned, t = 1/λ; with its weight in the fusion.
_TIMES = ((1, 1.5), (12, 3.0), (36, 3.0), (108, 1.0))
_RANK_CUT = 1e-7

Kernel = Callable[[slice], Tensor]  # Between some rows and the landmarks, which are the first.


def spectral(
    pooled: Pooled, test: stats.PermutationTest, seed: Seed, kernel: Kernel | None = None
) -> Verdict:
    """Fuse Σ (1 − e^{−tλ})⟨u, y⟩² over several training times t."""
    units = Units(pooled, seed.generator("permutations"))
    banks = modes(kernel or limit_kernel(pooled.rows), units)
    return fuse({"spectral": banks}, units, test.n_permutations)


def modes(kernel: Kernel, units: Units) -> list[Bank]:
    """The eigenvectors u of the centred kernel, in Nyström's approximation past the landmarks."""
    values, vectors = _eigenpairs(kernel(slice(0, _LANDMARKS)))
    features = units.means(kernel) @ (vectors / values.sqrt()).float()
    eigenvalues, vectors = _eigenpairs(features.T.double() @ features.double())
    if not len(eigenvalues):
        return []

    def at(mode: int) -> Callable[[Tensor], Tensor]:
        time = 1 / eigenvalues[min(mode, len(eigenvalues)) - 1]
        shares = learned(eigenvalues, time)
        return partial(torch.mv, vec=(shares / shares.sum()).float())

    means = features @ (vectors / eigenvalues.sqrt()).float()
    return [Bank(means, [(weight, at(mode)) for mode, weight in _TIMES])]


def relu_ntk(first: Tensor, second: Tensor) -> Tensor:
    """The NTK of an infinitely wide ReLU layer without bias, both layers trained.

    With θ the angle between two rows, it is ‖x‖‖x′‖(2(π − θ)cos θ + sin θ)/2π.
    """
    lengths = first.norm(dim=1, keepdim=True), second.norm(dim=1, keepdim=True)
    cosine = inner_products(first / lengths[0], second / lengths[1]).clamp_(-1, 1)
    kernel = (-cosine).acos_().mul_(cosine).mul_(2).add_(cosine.square_().neg_().add_(1).sqrt_())
    return kernel.mul_(lengths[0] / (2 * math.pi)).mul_(lengths[1].T)


def limit_kernel(rows: Tensor) -> Kernel:
    """`relu_ntk`, with a bias as long as a typical row."""
    rows = rows.flatten(1)
    length = rows.norm().item() / math.sqrt(len(rows)) or 1.0

    def biased(some: slice) -> Tensor:
        return nn.functional.pad(rows[some] / length, (0, 1), value=1)

    landmarks = biased(slice(0, _LANDMARKS))
    return lambda some: relu_ntk(biased(some), landmarks)


def network_kernel(network: nn.Module, table: Table, pooled: Pooled) -> Kernel:
    """The NTK of a user's network, on the rows as they were given."""
    if not isinstance(network, nn.Module):
        raise TypeError(f"network must be a torch module, got {type(network).__name__}")
    for name, values in table.frame.items() if table.features is None else ():
        if values.dtype != float or values.isna().any():
            raise InputError(f"network needs numbers and no missing value, unlike column {name!r}")
    given = table.frame.to_numpy() if table.features is None else table.features
    rows = rows_for(network, torch.from_numpy(given[pooled.origins]).double())
    gram = Gram(Gradients(network), rows)
    return lambda some: gram(rows[some], rows[:_LANDMARKS]).cpu().float()


def rows_for(network: nn.Module, rows: Tensor) -> Tensor:
    """The rows as the network takes them: as floats or, failing that, as whole tokens."""
    for form in (rows, rows.long())[: 1 + bool((rows % 1 == 0).all())]:
        form = as_input(network, form)
        try:
            # The rows with the extreme values, since a token may lie outside the vocabulary.
            flat = form.flatten(1)
            score(network, form[[flat.amin(1).argmin(), flat.amax(1).argmax()], ...])
        except (RuntimeError, IndexError) as error:
            fault = error
        else:
            return form
    raise InputError(f"network cannot take rows of shape {tuple(rows.shape[1:])}: {fault}")


def _eigenpairs(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Those above rounding, largest first."""
    if not matrix.isfinite().all():
        raise InputError("the network's kernel is NaN or infinite, so there is no p-value")
    values, vectors = torch.linalg.eigh(matrix.double())
    kept = values > _RANK_CUT * values[-1:].clamp(min=0)
    return values[kept].flip(0), vectors[:, kept].flip(1)
