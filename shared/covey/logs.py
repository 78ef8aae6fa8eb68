"""The log of a process: lines of text or of JSON, which name the run that they are about."""

import json
import logging
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

from covey.errors import CoveyError
from covey.redaction import diagnostic, redact_diagnostic

activity = logging.getLogger("covey.activity")
"""A line for every request and every stretch of a run. It is on in JSON, and at the level `debug`."""

_subject: ContextVar[dict[str, Any] | None] = ContextVar("subject", default=None)


@contextmanager
def about(**fields: Any) -> Iterator[dict[str, Any]]:
    """Every line that is logged in the block gets these fields, and any that are added to them."""
    token = _subject.set(fields)
    try:
        yield fields
    finally:
        _subject.reset(token)
        fields.clear()  # A task that was begun in the block may go on to serve other runs.


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        run_id = (_subject.get() or {}).get("run_id")
        record.run = f" [{run_id}]" if run_id else ""
        return redact_diagnostic(super().format(record))


class _Json(logging.Formatter):
    def __init__(self, *, debug: bool) -> None:
        super().__init__()
        self._debug = debug

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **(_subject.get() or {}),
            **getattr(record, "covey", {}),
        }
        if record.exc_info and (error := record.exc_info[1]):
            line["exception"] = self._trace(error, set())
        # Before the encoding, which would hide a secret that has a quote in it from the search.
        return json.dumps(
            {k: redact_diagnostic(v) if isinstance(v, str) else v for k, v in line.items() if v is not None}
        )

    def _trace(self, error: BaseException, seen: set[int]) -> str:
        """Most exceptions' messages are left out: they quote the value at fault, which may be a prompt."""
        seen.add(id(error))
        cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
        earlier = [cause, *(error.exceptions if isinstance(error, BaseExceptionGroup) else ())]
        before = "".join(f"{self._trace(each, seen)}\n" for each in earlier if each and id(each) not in seen)
        message = f": {diagnostic(str(error))}" if self._debug or isinstance(error, CoveyError) else ""
        frames = "".join(traceback.format_tb(error.__traceback__))
        return f"{before}Traceback (most recent call last):\n{frames}{type(error).__name__}{message}"


def start(level: int, *, as_json: bool = False) -> None:
    """Libraries stay at `warning` whatever the level, since below it they log requests whole."""
    handler = logging.StreamHandler()
    text = _Text("%(asctime)s %(levelname)s %(name)s%(run)s: %(message)s")
    handler.setFormatter(_Json(debug=level == logging.DEBUG) if as_json else text)
    logging.basicConfig(level=max(level, logging.WARNING), handlers=[handler])
    logging.captureWarnings(True)
    for package in ("covey", "covey_api", "covey_workers", "covey_cli"):
        logging.getLogger(package).setLevel(level)
    activity.setLevel(level if as_json or level == logging.DEBUG else max(level, logging.WARNING))
    if as_json:
        sys.excepthook = lambda _kind, error, _frames: _uncaught(error)
        threading.excepthook = lambda failure: _uncaught(failure.exc_value)


def announce(text: str) -> None:
    """For whoever started the process, whatever the level."""
    handler = logging.getLogger().handlers[0]
    if isinstance(handler.formatter, _Json):
        handler.handle(logging.LogRecord("covey", logging.INFO, "", 0, text, None, None))
    else:
        print(text, file=sys.stderr, flush=True)


def _uncaught(error: BaseException | None) -> None:
    if not isinstance(error, SystemExit):
        logging.getLogger("covey").critical("An exception was not caught", exc_info=error)
