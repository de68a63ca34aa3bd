"""The column that says which image or text a row is."""

from collections.abc import Sequence

import pandas as pd


def label_frame(name: str, labels: Sequence[str]) -> pd.DataFrame:
    """One column of categories, as `Table` wants it."""
    # Python's strings, since Arrow's refuse a file name that is not valid Unicode.
    levels = sorted(set(labels), key=lambda label: (label.casefold(), label))
    codes = {label: code for code, label in enumerate(levels)}
    column = pd.Categorical.from_codes(
        [codes[label] for label in labels], pd.Index(levels, dtype=object)
    )
    return pd.DataFrame({name: column})
