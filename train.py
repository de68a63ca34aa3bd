"""One tracked training run, the same as ``ntk2st train``. Try ``python train.py --help``."""

import sys

from ntk2st.cli import main

if __name__ == "__main__":
    raise SystemExit(main(["train", *sys.argv[1:]]))
