"""Checks the PDFs and images that callers attach."""

import io
from collections.abc import Sequence

from covey.errors import invalid
from covey.media import PDF, media_type_of
from covey.store import Store, files
from covey.text import scrub
from covey_api.tables.rows import MAX_ATTACHMENT_BYTES

_MAX_BYTES_PER_RUN = 32 * 2**20


def inspect_file(tenant: str, user: str | None, name: str, content: bytes) -> files.NewFile:
    """Blocks."""
    name = scrub(name.replace("\0", ""))[:1000]
    if len(content) > MAX_ATTACHMENT_BYTES:
        raise invalid(f"{name!r} is larger than the limit of {MAX_ATTACHMENT_BYTES} bytes.", "invalid_file")
    if (media_type := media_type_of(content)) is None:
        advice = "Text goes in the run's input."
        raise invalid(f"{name!r} is not a PDF, or a PNG, JPEG, GIF or WebP image. {advice}", "invalid_file")
    return files.NewFile(tenant, user, name, media_type, _pages(name, content) if media_type == PDF else 1, content)


def _pages(name: str, content: bytes) -> int:
    from pypdf import PdfReader

    try:
        return max(1, len(PdfReader(io.BytesIO(content)).pages))
    except Exception:  # The library raises every kind at a damaged file.
        raise invalid(f"The PDF {name!r} is damaged, or needs a password.", "invalid_file") from None


async def require_files(store: Store, tenant: str, ids: Sequence[str]) -> None:
    try:
        found = await files.describe_files(store, tenant, ids)
    except files.Missing as error:
        raise invalid(f"files: {error.detail} Upload it to /v1/files first.", "unknown_file") from None
    if sum(file.size for file in found) > _MAX_BYTES_PER_RUN:
        raise invalid(f"files: together they must be at most {_MAX_BYTES_PER_RUN} bytes.")
