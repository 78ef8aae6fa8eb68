"""The style sheet, the script and the icon."""

import hashlib
from pathlib import Path

from fastapi import APIRouter, HTTPException, Response

_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_FILES = {path.name: path.read_bytes() for path in Path(__file__).with_name("static").iterdir()}
_VERSION = hashlib.sha256(b"".join(_FILES[name] for name in sorted(_FILES))).hexdigest()[:12]

router = APIRouter(include_in_schema=False)


def url_of(name: str) -> str:
    return f"/static/{name}?v={_VERSION}"


@router.get("/static/{name}")
async def get_asset(name: str, v: str = "") -> Response:
    if name not in _FILES:
        raise HTTPException(404)
    # During a deploy, an old process may be asked for the new version.
    caching = "public, max-age=31536000, immutable" if v == _VERSION else "no-store"
    headers = {"Cache-Control": caching, "X-Content-Type-Options": "nosniff"}
    return Response(_FILES[name], media_type=_TYPES[Path(name).suffix], headers=headers)
