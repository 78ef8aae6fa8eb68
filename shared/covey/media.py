"""The kinds of file that models take."""

import re

PDF = "application/pdf"

_SIGNATURES = {
    PDF: rb"\s{0,8}%PDF-\d",
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
}


def media_type_of(content: bytes) -> str | None:
    return next((media_type for media_type, signature in _SIGNATURES.items() if re.match(signature, content)), None)
