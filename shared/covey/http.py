"""The HTTP client for many requests at once."""

import ssl
from functools import cache
from typing import TYPE_CHECKING, Any, cast

import httpx2

if TYPE_CHECKING:
    from aiohttp import ClientSession

# Servers commonly close an idle connection after five seconds. Letting go first avoids a race with that.
_KEEP_ALIVE = 4


@cache
def tls_context() -> ssl.SSLContext:
    """Shared, because building one blocks for tens of milliseconds. Honours `SSL_CERT_FILE` and `SSL_CERT_DIR`."""
    return httpx2.create_ssl_context()


def concurrent_client(**options: Any) -> httpx2.AsyncClient:
    """httpx2 on aiohttp's connections, with no limit on their number. Honours the proxy variables."""
    from httpx_aiohttp.httpx2.client import Httpx2AiohttpClient

    limits = httpx2.Limits(max_connections=None, keepalive_expiry=_KEEP_ALIVE)
    return Httpx2AiohttpClient(**{"verify": tls_context(), "limits": limits, **options})


def bare_session(connect_seconds: float) -> "ClientSession":
    """The same connections without httpx2, and so with no proxy."""
    import aiohttp

    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE, ssl=tls_context()),
        timeout=aiohttp.ClientTimeout(connect=connect_seconds),
        cookie_jar=aiohttp.DummyCookieJar(),
    )


def options_for(url: str) -> dict[str, Any]:
    """For a client of one server. A key for a server on this machine must not travel through a proxy."""
    return {"verify": tls_context(), "trust_env": httpx2.URL(url).host not in ("127.0.0.1", "localhost", "::1")}


def never_sent(error: BaseException) -> bool:
    """Whether a failure provably came before the request left."""
    import aiohttp

    # The aiohttp transport reports a connection that drops after the request as a failure to connect, so look deeper.
    verdict, cause = False, cast(BaseException | None, error)
    while cause is not None:
        if isinstance(cause, aiohttp.ClientError):
            before = aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError | aiohttp.ClientHttpProxyError
            return isinstance(cause, before)
        verdict |= isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.PoolTimeout)
        cause = cause.__cause__
    return verdict
