"""The choice of learner and its hyperparameters."""

from math import comb
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from driftwake.config import Config

LearnerName = Literal["blend", "diwe", "diwe-paper", "dela"]

PHIS = tuple(step / 40 for step in range(1, 21))
"""The default φ of each DiwE member: 0.025 to 0.5, as in the paper."""
MAX_MEMBERS = 32
"""The most DiwE members. A set of members is a 32-bit mask."""
MAX_SUBSETS = 5_000_000
"""The most subsets of members that `diwe-paper` may search for each example."""

_DIWE = ("phis", "voting_size", "neighbours", "alpha", "buffer_size")
_DELA = ("promotion", "demotion", "dela_window", "dela_max_experts", "dela_kernel", "dela_gamma", "dela_budget", "seed")
_MODEL_SETTINGS = {"diwe": _DIWE, "diwe-paper": _DIWE, "dela": _DELA, "blend": ("seed",)}


class LearnerConfig(Config):
    """The learner and its parameters. Changing one that the chosen learner uses needs a reset of the model."""

    learner: LearnerName = "blend"
    """The learning algorithm."""
    seed: int = Field(default=1, ge=0, lt=2**32)
    """Seeds the random choices of dela and blend."""

    text: tuple[str, ...] = ()
    """blend: features that are free text, whatever their values look like."""
    not_text: tuple[str, ...] = ()
    """blend: features that are never read as free text, and so are categories alone."""
    history_size: int = Field(default=200_000, ge=1000, le=50_000_000)
    """blend: the most categories, of all features together, whose history a model keeps. Each takes 280 bytes."""

    phis: tuple[Annotated[float, Field(ge=0.001, le=0.999)], ...] = Field(
        default=PHIS, min_length=1, max_length=MAX_MEMBERS
    )
    """DiwE: the φ of each member, the share of its instances that a region holds."""
    voting_size: int = Field(default=10, ge=1)
    """DiwE: how many members vote."""
    neighbours: int = Field(default=5, ge=1, le=1000)
    """DiwE: k, the nearest instances that each member consults."""
    alpha: float = Field(default=0.01, ge=1e-9, lt=1)
    """DiwE: α, the weight below which an instance leaves a member."""
    buffer_size: int = Field(default=1000, ge=1, le=50_000)
    """DiwE: the most instances that a member keeps."""

    promotion: float = Field(default=1.3, gt=1, le=1000)
    """DELA: multiplies the weight of a right expert when the ensemble is wrong."""
    demotion: float = Field(default=0.6, gt=0, lt=1)
    """DELA: multiplies the weight of a wrong expert when the ensemble is wrong."""
    dela_window: int = Field(default=15, ge=2, le=1000)
    """DELA: Q, the recent examples by which experts are added and removed."""
    dela_max_experts: int = Field(default=10, ge=3, le=64)
    """DELA: M, the most experts in the pool."""
    dela_kernel: Literal["gaussian", "linear"] = "gaussian"
    """DELA: the experts' kernel."""
    dela_gamma: float | None = Field(default=None, gt=0)
    """DELA: γ of the Gaussian kernel, on standardised features. Unset, it is 1 / features."""
    dela_budget: int = Field(default=200, ge=2, le=2000)
    """DELA: the most vectors that an expert stores."""

    @field_validator("phis")
    @classmethod
    def _sort_unique_phis(cls, phis: tuple[float, ...]) -> tuple[float, ...]:
        # Six decimals, so that ⌈φ·size⌉ can be computed in integers.
        ordered = tuple(sorted({round(phi, 6) for phi in phis}))
        if len(ordered) < len(phis):
            raise ValueError("phis holds a value twice")
        return ordered

    @model_validator(mode="after")
    def _check_text(self) -> Self:
        if both := sorted({*self.text} & {*self.not_text}):
            raise ValueError(f"text and not_text both name {both[0]!r}")
        return self

    @model_validator(mode="after")
    def _check_voting_size(self) -> Self:
        if self.voting_size > len(self.phis):
            raise ValueError(f"voting_size is {self.voting_size}, but phis gives only {len(self.phis)} members")
        if self.learner == "diwe-paper" and (subsets := comb(len(self.phis), self.voting_size)) > MAX_SUBSETS:
            raise ValueError(
                f"diwe-paper would search {subsets:,} subsets of members for every example, and its limit is "
                f"{MAX_SUBSETS:,}; give fewer phis, or use the learner diwe"
            )
        return self

    def shape(self) -> dict[str, Any]:
        """The settings that the chosen learner's stored model depends on, as JSON values."""
        return self.model_dump(mode="json", include={"learner", *_MODEL_SETTINGS[self.learner]})
