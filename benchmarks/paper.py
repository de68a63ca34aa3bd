"""Compare a finished study of the paper's protocol with the power that its authors recorded."""

import argparse
from pathlib import Path

import pandas as pd


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problem", choices=["mixture", "gaussian"])
    parser.add_argument("folder", type=Path, help="of `ntk2st power data=PROBLEM power.widths=...`")
    arguments = parser.parse_args()
    recorded = pd.read_csv(Path(__file__).with_name("kcc_power.csv"), comment="#", index_col=[0, 1])
    theirs = recorded.loc[arguments.problem].rename(columns=int)
    ours = pd.read_csv(arguments.folder / "power.csv").pivot_table("power", "width", "epoch")
    gaps = (ours - theirs).drop(columns=0).dropna().abs()
    table = {
        "mean gap": gaps.mean(axis=1),
        "largest": gaps.max(axis=1),
        "ours at 14": ours[14],
        "theirs": theirs[14],
    }
    print(pd.DataFrame(table).dropna().round(3))
    print(f"over all: mean {gaps.mean(axis=None):.3f}, largest {gaps.max(axis=None):.3f}")


if __name__ == "__main__":
    main()
