"""A conversation as plain text, for a model that is to read it and not to continue it."""

from collections.abc import Iterator

from pydantic_ai import messages as parts
from pydantic_ai.messages import ModelMessage

from covey.text import dump


def retell(message: ModelMessage, room: int) -> str:
    """In at most about `room` characters."""
    return shorten("\n".join(_lines(message)), room)


def shorten(text: str, room: int) -> str:
    if len(text) <= room:
        return text
    return f"{text[: room // 2]}\n[{len(text) - room} characters left out]\n{text[len(text) - room // 2 :]}"


def _lines(message: ModelMessage) -> Iterator[str]:
    for part in message.parts:
        match part:
            case parts.UserPromptPart():
                yield f"[user] {_text(part.content)}"
            case parts.TextPart():
                yield f"[assistant] {part.content}"
            case parts.BaseToolCallPart():
                yield f"[assistant calls {part.tool_name}] {_text(part.args)}"
            case parts.BaseToolReturnPart():
                yield f"[result of {part.tool_name}] {_text(part.content)}"


def _text(content: object) -> str:
    if isinstance(content, list):
        return " ".join(map(_text, content))
    if isinstance(content, parts.BinaryContent):
        return f"(attached: {content.media_type})"
    return content if isinstance(content, str) else dump(content)
