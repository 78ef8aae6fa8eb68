"""Keeps the credentials that this process holds out of logs, errors and tool output."""

import re

from covey.text import scrub

# A short secret may be an ordinary word ("postgres"), and masking that in data would corrupt the data.
_SHORTEST_IN_DATA = 16
_SHORTEST_IN_DIAGNOSTICS = 6

_secrets: tuple[str, ...] = ()


def remember(*secrets: str | None) -> None:
    global _secrets
    new = filter(None, (secret and secret.strip() for secret in secrets))
    _secrets = tuple(sorted({*_secrets, *new}, key=len, reverse=True))


def redact(text: str, shortest: int = _SHORTEST_IN_DATA) -> str:
    for secret in _secrets:
        if len(secret) >= shortest:
            text = text.replace(secret, "[redacted]")
    return text


def redact_diagnostic(text: str) -> str:
    return redact(text, _SHORTEST_IN_DIAGNOSTICS)


def diagnostic(text: str, limit: int | None = 2000) -> str:
    """An error message from outside code, fit to store and show: one line, bounded, with no credential."""
    return " ".join(redact_diagnostic(scrub(text)).split())[:limit]


def without_urls(text: str) -> str:
    """Each URL cut down to its host. A login, a path or a query may hold a credential."""
    return re.sub(
        r"""(\w+://)(?:[^\s/]*@)?([^\s/?#'"]+)([/?#][^\s'"]*)?""", lambda m: m[1] + m[2] + "/…" * bool(m[3]), text
    )


def describe(error: BaseException) -> str:
    return diagnostic(f"{type(error).__name__}: {error}".removesuffix(": "))
