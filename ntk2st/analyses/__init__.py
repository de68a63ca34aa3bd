"""The theory applied to one finished run. The configs in ``conf/theory`` name these modules.

In each, ``analyse`` takes the `Run` and its own options, and returns `Findings`. It writes nothing.
``panels`` draws those findings, also when they are read back from a folder.
"""
