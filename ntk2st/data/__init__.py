"""Where samples come from: synthetic problems, shipped data, files and arrays."""

from ntk2st.data.finite import Digits, Files
from ntk2st.data.samples import Samples, Source
from ntk2st.data.synthetic import Gaussian, Mean, Mixture

__all__ = ["Digits", "Files", "Gaussian", "Mean", "Mixture", "Samples", "Source"]
