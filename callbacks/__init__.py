"""Lightning callbacks that watch a two-sample classifier train, and never change it."""

from ntk2st.callbacks.ntk_drift import NTKDrift
from ntk2st.callbacks.observer import Observer
from ntk2st.callbacks.statistic import TwoSampleStatistics

__all__ = ["NTKDrift", "Observer", "TwoSampleStatistics"]
