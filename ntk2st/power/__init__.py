"""Power studies: many replicates of one test, trained at once."""

from ntk2st.power.api import power_study

__all__ = ["power_study"]
