"""The Hydra configuration, installed as ``ntk2st.conf``."""
