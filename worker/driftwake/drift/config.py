"""The settings of the drift flags."""

from typing import Annotated

from pydantic import Field, field_validator

from driftwake.config import Config


class FlagConfig(Config):
    """Which drift flags are raised. These may change without a reset."""

    confirmed_flags: bool = True
    """Raise confirmed flags, the ones to act on, and drift episodes of all three causes."""
    below_alpha_flags: bool = True
    """Raise below_alpha flags, the DiwE paper's rule. About half of all instances get one even with no drift."""
    flag_alpha: float = Field(default=0.01, ge=1e-9, le=0.5)
    """The share of a stable stream that stopped_arriving may confirm; also the weight that raises below_alpha."""
    flag_phis: tuple[Annotated[float, Field(ge=0.001, le=0.999)], ...] = Field(
        default=(0.1,), min_length=1, max_length=32
    )
    """The φ of each member that is watched for below_alpha."""
    flag_window: int = Field(default=1000, ge=100, le=30_000)
    """The labelled instances watched for stopped_arriving in each class, and for below_alpha in each member."""
    flag_reorder_limit: int = Field(default=2000, ge=0, le=1_000_000)
    """The most examples held back so that confirmation sees them in feature order. Cover your largest label batch."""

    @field_validator("flag_phis")
    @classmethod
    def _sorted_and_unique(cls, phis: tuple[float, ...]) -> tuple[float, ...]:
        return tuple(sorted({round(phi, 6) for phi in phis}))
