"""The command for a container's health check. It imports little, since it runs every few seconds."""

from typing import Annotated

import typer

from covey.errors import ConfigError, Unreachable


def health(url: Annotated[str, typer.Argument()] = "http://127.0.0.1:8700/readyz") -> None:
    """Exit with 0 if a health endpoint answers 200 within 4 s, and otherwise say why and exit with 1."""
    import http.client
    import json
    import urllib.error
    import urllib.request

    if not url.startswith(("http://", "https://")):
        raise ConfigError("Give a URL such as http://127.0.0.1:8700/readyz.")
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        direct.open(url, timeout=4).close()
    except urllib.error.HTTPError as refusal:
        try:
            detail = json.load(refusal)["detail"]
        except (ValueError, LookupError, TypeError, OSError):
            detail = refusal.reason
        raise Unreachable(f"{url} answered {refusal.code}: {detail}") from None
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise Unreachable(f"Cannot reach {url}: {getattr(error, 'reason', error)}") from None
    print("ok")
