"""The results of both papers as plain functions; ``docs/theory.md`` says how to use each.

KCC is Khurana, Cheng and Cloninger, and BM is Bowman and Montúfar. Spectral work is in float64.
"""

from ntk2st.theory.constants import gradient_norm, hessian_norm

__all__ = ["gradient_norm", "hessian_norm"]
