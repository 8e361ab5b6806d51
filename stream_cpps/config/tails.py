"""Which bounds of an interval are calibrated."""

from typing import ClassVar

from stream_cpps.config.base import Component


class Tails(Component, frozen=True):
    code: ClassVar[str]  # a constant of `core.parameters`


class Symmetric(Tails, frozen=True):
    """The same radius below and above the forecast."""

    code = "SYMMETRIC"


class TwoTails(Tails, frozen=True):
    """Each bound is calibrated separately, to be crossed on alpha / 2 of steps."""

    code = "BOTH"


class LowerTail(Tails, frozen=True):
    """Only a lower bound, crossed on alpha of steps: `-lower` is the value at risk."""

    code = "LOWER"


class UpperTail(Tails, frozen=True):
    """Only an upper bound, crossed on alpha of steps."""

    code = "UPPER"
