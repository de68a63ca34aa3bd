import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Work in a folder with old.csv, new.csv whose prices are far higher, and both.csv."""
    monkeypatch.chdir(tmp_path)
    generator = np.random.default_rng(0)
    old, new = (
        pd.DataFrame(
            {
                "weight": generator.normal(70, 9, rows).round(2),
                "price": generator.normal(mean, 1, rows).round(2),
                "region": generator.choice(["north", "south"], rows),
            }
        )
        for rows, mean in ((60, 10), (50, 14))
    )
    old.to_csv("old.csv", index=False)
    new.to_csv("new.csv", index=False)
    pd.concat([old.assign(month="april"), new.assign(month="may")]).to_csv("both.csv", index=False)
    return tmp_path
