"""Read two samples, from files or data frames, into one typed table."""

from ntk2st.io.tables.frames import is_frame, join_frames, split_frame, type_rows
from ntk2st.io.tables.labels import fold_label
from ntk2st.io.tables.readers import SUFFIXES, read_table
from ntk2st.io.tables.table import Table

__all__ = [
    "SUFFIXES",
    "Table",
    "fold_label",
    "is_frame",
    "join_frames",
    "read_table",
    "split_frame",
    "type_rows",
]
