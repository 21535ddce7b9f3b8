"""Fit y ≈ ⟨x, μ⟩⟨z, ν⟩ to a user's own data."""

from typing import TYPE_CHECKING

from itercast.fit.coefficients import Coefficients
from itercast.fit.fitting import fit
from itercast.fit.linear import LinearCoefficients
from itercast.fit.result import Fit
from itercast.fit.saved import read_fit
from itercast.fit.stream import StreamingFit

if TYPE_CHECKING:
    from itercast.fit.regressor import BilinearRegressor as BilinearRegressor

__all__ = ["Coefficients", "Fit", "LinearCoefficients", "StreamingFit", "fit", "read_fit"]


def __getattr__(name: str) -> type:
    """Import `BilinearRegressor` on first use, since scikit-learn is an optional dependency."""
    if name == "BilinearRegressor":
        from itercast.fit.regressor import BilinearRegressor

        return BilinearRegressor
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
