"""Sorts the ways in which a model call fails."""

from dataclasses import dataclass

from pydantic_ai import exceptions as errors

from covey.http import never_sent
from covey.redaction import describe, diagnostic

_PERMANENT = {
    errors.ModelQuotaExceededError: "quota_exceeded",
    errors.ModelAuthenticationError: "model_auth",
    errors.ModelNotFoundError: "model_not_found",
    errors.ModelContextWindowExceededError: "context_window",
    errors.ContentFilterError: "content_filtered",
}


@dataclass(frozen=True)
class Failure:
    code: str
    message: str
    transient: bool
    maybe_billed: bool
    retry_after: float | None = None


class BrokenStream(Exception):
    """The stream closed before the reply was whole."""


def classify(error: Exception, timeout: float) -> Failure:
    message = diagnostic(str(error)) if isinstance(error, errors.ModelAPIError) else describe(error)
    mid_stream = getattr(error, "in_stream", False)
    for kind, code in _PERMANENT.items():
        if isinstance(error, kind):
            return Failure(code, message, transient=False, maybe_billed=mid_stream)
    match error:
        case TimeoutError():
            return Failure("model_timeout", f"No whole reply within {timeout:g} s.", transient=True, maybe_billed=True)
        case errors.ModelHTTPError(status_code=status):
            if status == 429:
                return Failure("rate_limited", message, True, mid_stream, error.retry_after)
            if status >= 500 or status in (408, 409):
                gave_up_waiting = status in (504, 524)  # A gateway did. The model behind it may have gone on.
                return Failure("model_unavailable", message, True, mid_stream or gave_up_waiting, error.retry_after)
            code = {401: "model_auth", 402: "quota_exceeded", 403: "model_auth"}.get(status, "model_rejected")
            return Failure(code, message, transient=False, maybe_billed=mid_stream)
        case errors.ModelRequestRejectedError() | errors.UserError():
            return Failure("model_rejected", message, transient=False, maybe_billed=mid_stream)
        case errors.ModelConnectionError():
            return Failure("model_unavailable", message, transient=True, maybe_billed=not never_sent(error))
        case errors.ModelAPIError() | errors.UnexpectedModelBehavior() | BrokenStream():
            return Failure("model_unavailable", message, True, True, getattr(error, "retry_after", None))
    return Failure("model_error", message, transient=False, maybe_billed=True)
