"""Identifiers that sort in order of creation."""

import secrets
import time

_latest = 0


def new_id(prefix: str) -> str:
    """Strictly increasing within a process, so that children sort in input order even if the clock steps back."""
    return f"{prefix}_{next_microsecond():014x}{secrets.token_hex(6)}"


def first_id_at(prefix: str, moment: float) -> str:
    """Sorts before the ids that are made from then on, and after the earlier ones."""
    return f"{prefix}_{min(max(0, int(moment * 1e6)), 16**14 - 1):014x}"


def next_microsecond() -> int:
    global _latest
    _latest = max(time.time_ns() // 1000, _latest + 1)
    return _latest


def call_id(run_id: str, turn: int, index: int) -> str:
    """A tool call's id, the same on every replay. Providers' own ids are not always unique."""
    return f"call_{run_id.removeprefix('run_')}_{turn}_{index}"


def may_be_id(text: str) -> bool:
    """False for text from a caller that names nothing, and that a database might refuse even to look up."""
    return text.isascii() and text.isprintable()
