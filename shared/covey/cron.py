"""Cron expressions in time zones. Instants are seconds since the epoch."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cache, lru_cache
from typing import Annotated
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, Field

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_EPOCH = datetime.fromtimestamp(0, UTC)
_LAST_YEAR = 9900  # The library searches fifty years ahead, and Python's dates end in 9999.
_zones = cache(available_timezones)


def instants(cron: str, zone: str, start: float, *, backwards: bool = False) -> Iterator[float]:
    """Those after `start`, or before it."""
    fields, sign = _NICKNAMES.get(cron.lower(), cron).split(), -1 if backwards else 1
    # The library keeps a daily job daily across a change of clocks only if it has five fields.
    seconds = sorted(CronSim(f"{fields.pop(0)} * * * * *", _EPOCH).seconds) if len(fields) == 6 else [0]
    # It goes by the wall clock, which in a repeated hour may lie on the wrong side of `start`.
    begin = datetime.fromtimestamp(start if backwards else start // 60 * 60 - 1, ZoneInfo(zone))
    if backwards and begin.fold:
        begin = datetime.fromtimestamp(start + 7200, ZoneInfo(zone))
    for moment in CronSim(" ".join(fields), begin, reverse=backwards):
        if moment.year > _LAST_YEAR:
            return
        for second in seconds[::sign]:
            if sign * ((instant := moment.timestamp() + second) - start) > 0:
                yield (start := instant)


@lru_cache(10_000)
def following(cron: str, zone: str, instant: float) -> float | None:
    return next(instants(cron, zone, instant), None)


@lru_cache(10_000)
def _usable(cron: str) -> str:
    try:
        if following(cron := " ".join(cron.split()), "UTC", time.time() // 60 * 60) is None:
            raise ValueError("it names no time that will come")
    except CronSimError as error:
        raise ValueError(
            f'{error}. Expected five fields such as "0 8 * * mon-fri", or six with seconds first'
        ) from None
    return cron


def _known(zone: str) -> str:
    if zone not in _zones():
        raise ValueError('expected an IANA time zone, such as "Europe/Berlin"')
    return zone


Cron = Annotated[str, Field(max_length=500), AfterValidator(_usable)]
Zone = Annotated[str, AfterValidator(_known)]
