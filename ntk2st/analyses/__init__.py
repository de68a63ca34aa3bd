"""The theory applied to one finished run. The configs in ``conf/theory`` name these functions.

An analysis takes the `Run` and its own options, and returns `Findings`. It draws nothing and
writes nothing: the module of the same name in `ntk2st.report.findings` makes its panels.
"""
