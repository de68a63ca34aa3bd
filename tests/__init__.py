import gc

# At the default of 700, collecting takes much of the time of an import, a config or a figure.
gc.set_threshold(50_000)
