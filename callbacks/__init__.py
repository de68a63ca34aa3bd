"""Lightning callbacks that watch a two-sample classifier train, and never change it."""

from ntk2st.callbacks.moving_kernel import MovingKernel
from ntk2st.callbacks.ntk_drift import NTKDrift
from ntk2st.callbacks.observer import Observer
from ntk2st.callbacks.statistic import TwoSampleStatistics
from ntk2st.callbacks.zero_time import ZeroTimePrediction

__all__ = ["MovingKernel", "NTKDrift", "Observer", "TwoSampleStatistics", "ZeroTimePrediction"]
