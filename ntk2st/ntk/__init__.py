"""The empirical neural tangent kernel, K(x, x′) = ∇f(x)·∇f(x′)."""

from ntk2st.ntk.gram import empirical_ntk

__all__ = ["empirical_ntk"]
