import gc
import os

# Test processes do not compete for cores. The libraries read this once, as they are imported.
os.environ["OMP_NUM_THREADS"] = "1"

# At the default of 700, collecting takes much of the time of an import, a config or a figure.
gc.set_threshold(50_000)
