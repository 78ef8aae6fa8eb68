"""Why a server cannot be used now. Both kinds mean that nothing was done that must not be done again."""

import httpx2
from mcp import MCPError
from mcp.client.oauth import AuthorizationRequiredError, Challenge, OAuthError, OAuthUnavailableError
from mcp.shared.exceptions import ConnectionClosedError

from covey.errors import CoveyError
from covey.redaction import describe, diagnostic, without_urls
from covey_workers.mcp.delivery import Delivery
from covey_workers.remote.troubles import ServerDown


class Challenged(CoveyError):
    def __init__(self, generation: int, challenge: Challenge | None) -> None:
        super().__init__("The user has not connected it, or must grant more.")
        self.generation = generation
        self.challenge = challenge


Failure = Challenged | ServerDown


def trouble_of(error: Exception, delivery: Delivery, generation: int, stderr_tail: bytearray | None) -> Failure:
    """`stderr_tail` is None for a remote server."""
    if isinstance(error, AuthorizationRequiredError):
        return Challenged(generation, error.challenge)
    status = error.response.status_code if isinstance(error, httpx2.HTTPStatusError) else delivery.status
    if isinstance(error, OAuthError):
        transient = isinstance(error, OAuthUnavailableError)
    elif status is not None and status >= 400:
        transient = status >= 500 or status in (408, 429)
    else:  # A command that cannot start will not start in a moment either.
        transient = stderr_tail is None and isinstance(error, ConnectionClosedError | httpx2.TransportError | OSError)
    return ServerDown(explain(error, delivery, stderr_tail), transient=transient)


def explain(error: Exception, delivery: Delivery, stderr_tail: bytearray | None) -> str:
    """For the operator and the model, with no URL's path and no token."""
    if isinstance(error, TimeoutError):
        cause = "no answer in time"
    else:
        cause = str(error) if isinstance(error, MCPError | OAuthError) else describe(error)
    if isinstance(error.__cause__, CoveyError | OAuthError):
        cause += f" ({error.__cause__})"
    if delivery.status is not None and delivery.status >= 400:
        cause = f"HTTP {delivery.status}: {cause}"
    # Masked before it is cut, or the cut could leave half a secret that no longer matches.
    if tail := without_urls(diagnostic((stderr_tail or b"").decode(errors="replace"), limit=None))[-1000:]:
        cause = f"{cause[:500]}; its stderr ends: {tail}"
    return without_urls(diagnostic(without_token(cause, delivery)))


def without_token(text: str, delivery: Delivery) -> str:
    return text.replace(delivery.token, "[redacted]") if delivery.token and len(delivery.token) >= 8 else text
