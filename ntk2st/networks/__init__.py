"""Networks that give one score a row, and start from the zero function."""

from ntk2st.networks.paired import PairedMLP
from ntk2st.networks.twins import antisymmetric

__all__ = ["PairedMLP", "antisymmetric"]
