"""``python -m ntk2st``."""

from ntk2st.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
