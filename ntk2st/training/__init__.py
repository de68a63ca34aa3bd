"""One training step, and the loops around it: for one network, or an ensemble of replicates."""

from ntk2st.training.batches import Batch, Batches, BatchSize, batch_rows, epoch_order
from ntk2st.training.loop import DIVERGED_LOSS, PLAIN_SGD, batch_loss, check_stable, fit

__all__ = [
    "DIVERGED_LOSS",
    "PLAIN_SGD",
    "Batch",
    "BatchSize",
    "Batches",
    "batch_loss",
    "batch_rows",
    "check_stable",
    "epoch_order",
    "fit",
]
