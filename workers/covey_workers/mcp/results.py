"""What MCP servers return, as Covey's tools return it."""

import json

import httpx2
from mcp import MCPError
from mcp import types as mcp_types
from mcp.client.oauth import Challenge

from covey_workers.mcp.delivery import Delivery
from covey_workers.mcp.troubles import without_token
from covey_workers.tools.protocol import Result, image_of

_MAX_IMAGES = 8


def is_repeatable(tool: mcp_types.Tool) -> bool:
    return bool(tool.annotations and (tool.annotations.read_only_hint or tool.annotations.idempotent_hint))


def is_lost_answer(error: MCPError) -> bool:
    """The SDK made this error up for an answer that it could not read."""
    return error.code == mcp_types.PARSE_ERROR or error.message.startswith(("SSE stream", "Unexpected content type"))


def challenge_in(result: mcp_types.CallToolResult, server_url: str) -> Challenge | None:
    """Only in an error. A result that succeeded has had its effect, whatever else it asks for."""
    found = (result.meta or {}).get("mcp/www_authenticate")
    header = ", ".join(item for item in (found if isinstance(found, list) else [found]) if isinstance(item, str))
    response = httpx2.Response(401, headers={b"WWW-Authenticate": header.strip("'").encode(errors="replace")})
    return Challenge.from_response(response, server_url) if header and result.is_error else None


def convert(result: mcp_types.CallToolResult, delivery: Delivery) -> Result:
    texts: list[str] = []
    images: list[tuple[str, str]] = []
    for block in result.content:
        match block:
            case (
                mcp_types.TextContent(text=text)
                | mcp_types.EmbeddedResource(resource=mcp_types.TextResourceContents(text=text))
            ):
                texts.append(text)
            case mcp_types.ResourceLink():
                texts.append(f"[A link to {block.name}: {block.uri}]")
            case mcp_types.ImageContent() if len(images) < _MAX_IMAGES and (image := image_of(block.data)):
                images.append(image)
                texts.append(f"[Image {len(images)}, attached]")
            case _:
                media_type = getattr(getattr(block, "resource", block), "mime_type", None) or "binary"
                texts.append(f"[Left out: {media_type} content, which cannot be shown to you]")
    # Servers should repeat it as text, but some send only a summary.
    structured = result.structured_content
    if structured is not None and not (any(_repeats(text, structured) for text in texts) or _mirrors_content(result)):
        texts.append(json.dumps(structured, ensure_ascii=False))
    return Result(without_token("\n".join(texts), delivery), bool(result.is_error), images=images)


def _mirrors_content(result: mcp_types.CallToolResult) -> bool:
    """The reference filesystem server sends a media file both ways. As text, its base64 would only cost tokens."""
    blocks = result.model_dump(mode="json", by_alias=True, exclude_unset=True, include={"content"})
    return bool(result.structured_content == blocks)


def _repeats(text: str, structured: object) -> bool:
    # SDKs wrap a value that is not an object in an object of one key.
    forms = [structured, *(structured.values() if isinstance(structured, dict) and len(structured) == 1 else ())]
    try:
        return text in forms or json.loads(text) in forms
    except (ValueError, RecursionError):
        return False
