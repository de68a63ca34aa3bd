"""A test's power: measured on many replicates that train at once, or forecast from a pilot."""

from ntk2st.power.api import power_study
from ntk2st.power.forecast import forecast_power

__all__ = ["forecast_power", "power_study"]
