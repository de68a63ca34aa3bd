import numpy as np
import pandas as pd

from ntk2st.data.arrays import as_table
from ntk2st.data.pooled import Pooled
from ntk2st.seeding import Seed

METHODS = ("auto", "split", "spectral", "sequential", "mmd")


def pool(x, y, **options):
    return Pooled.of(as_table(x, y, **options), Seed(0))


def visits(rng, patients, each=5):
    """Rows that are nearly alike within each patient, whose level the number fixes."""
    levels = np.random.default_rng(rng.bit_generator.seed_seq.entropy + 1).normal(size=(100, 2))
    rows = levels[np.repeat(patients, each)] + 0.2 * rng.normal(size=(len(patients) * each, 2))
    return pd.DataFrame(rows, columns=["a", "b"]).assign(patient=np.repeat(patients, each))
