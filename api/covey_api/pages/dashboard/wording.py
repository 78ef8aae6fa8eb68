"""Values as people read them. These are the templates' filters, and all of them return plain text."""

import json
import re
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from covey.fields import is_url

_UNITS = (("d", 86_400), ("h", 3600), ("min", 60), ("s", 1))


def usd(amount: Decimal | str | None, complete: bool = True) -> str:
    """To the cent, or to two digits that count. What is unknown is never shown as zero."""
    if amount is None or not (complete or Decimal(amount)):
        return "unknown"
    amount = Decimal(amount)
    places = 2 if amount == round(amount, 2) else max(2, 1 - amount.adjusted())
    return f"{'' if complete else '≥ '}{'-' * (amount < 0)}${abs(amount):,.{places}f}"


def number(count: int) -> str:
    return f"{count:,}"


def compact(count: int) -> str:
    for suffix, size in (("B", 10**9), ("M", 10**6)):
        if count >= size:
            return f"{count / size:,.1f}{suffix}"
    return number(count)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 0.9995:
        return f"{max(0, seconds) * 1000:.0f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    index, (name, size) = next(pair for pair in enumerate(_UNITS) if round(seconds) >= pair[1][1])
    (whole, rest), (lesser, lesser_size) = divmod(round(seconds), size), _UNITS[index + 1]
    return f"{whole} {name} {rest // lesser_size} {lesser}" if rest >= lesser_size else f"{whole} {name}"


def took(job: Any) -> str:
    """So far, if it has not ended."""
    if job.started_at is None:
        return ""
    return duration(((job.finished_at or datetime.now(UTC)) - job.started_at).total_seconds())


def relative(moment: datetime) -> str:
    ahead = (moment - datetime.now(UTC)).total_seconds()
    if -5 < ahead < 1:
        return "just now"
    name, size = next(unit for unit in _UNITS if abs(ahead) >= unit[1])
    return f"in {round(ahead / size)} {name}" if ahead > 0 else f"{int(-ahead // size)} {name} ago"


def stamp(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def words(name: str) -> str:
    return re.sub(r"[._]", " ", name).capitalize()


def text_of(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)


def exact(value: Any) -> str:
    """JSON in which no character is invisible or reorders the others, for someone who must judge it."""
    text = json.dumps(value, indent=2, ensure_ascii=False)
    return re.sub(r"[^\n -~]", lambda found: found[0] if found[0].isprintable() else json.dumps(found[0])[1:-1], text)


def brief(value: Any, width: int = 160) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    line = " ".join(text[: width * 4].split())
    return line if len(line) <= width and len(text) <= width * 4 else line[: width - 1] + "…"


def facts(data: dict[str, Any]) -> str:
    """An event of a type that the page does not know, on one line."""
    shown = {name: value for name, value in data.items() if value not in (None, "", [], {})}
    plain = {name: value for name, value in shown.items() if not name.endswith(("_id", "_at"))} or shown
    return brief(", ".join(f"{name} {brief(value, 200)}" for name, value in plain.items()), 300)


def short(identifier: str) -> str:
    """Ids begin with their time, so it is the end that tells them apart."""
    return f"{identifier.partition('_')[0]}_…{identifier[-6:]}"


def web_url(url: str | None) -> bool:
    return url is not None and url.lower().startswith("http") and is_url(url, "http", "https")


_OF_NUMBERS = (usd, number, compact, plural, duration, took, relative, stamp)
FILTERS = {each.__name__: each for each in (*_OF_NUMBERS, words, text_of, exact, brief, facts, short, web_url)}
