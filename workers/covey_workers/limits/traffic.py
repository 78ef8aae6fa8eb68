"""What a run and a model's rate limits tell each other."""

from enum import Enum, auto
from typing import NamedTuple

LONGEST_SLEEP = 2
"""A run parks instead of holding its slot for longer than this."""


class Limits(NamedTuple):
    rpm: int | None = None
    tpm: int | None = None
    max_concurrency: int | None = None


class Standing(Enum):
    NEW = auto()
    DUE = auto()
    """It was told to come back now."""
    TIRED = auto()
    """It has waited for a free place for as long as it may."""


class Ask(NamedTuple):
    flow: str
    tenant: str
    weight: int
    input_tokens: int
    """A guess."""
    max_output: int


class Line(NamedTuple):
    """A flow's parked calls."""

    flow: str
    tenant: str
    weight: int
    length: int
    last_in: float


class Go(NamedTuple):
    delay: float
    at: float
    tokens: float = 0
    number: int = 0
    """Among the calls under the brake."""


class Later(NamedTuple):
    delay: float


class Full(NamedTuple):
    """Ask again when a call has ended."""


class Report(NamedTuple):
    """How a call went. One that was never sent has no `seconds`."""

    seconds: float | None = None
    tokens: tuple[int, int] | None = (0, 0)
    """In and out, if known."""
    pause: float | None = None
    """Given for a 429."""
