"""How large the next model call is: at most, for a budget to reserve, and probably, for a rate limit."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pydantic_ai.messages import BinaryContent, FileUrl, ModelMessage, ModelResponse
from pydantic_core import to_json

from covey.prices import dearest
from covey_workers.models.catalog import Endpoint
from covey_workers.models.question import Question

# No tokenizer makes more tokens than a text has bytes. These allow for what providers add around the text.
_PER_REQUEST = 1000
_PER_PART = 32
_PER_PICTURE = 50_000
_PER_SEARCH = 25_000


class Size(NamedTuple):
    measured: int
    """The tokens that this model counted at its last turn."""
    fixed_bytes: int
    new_bytes: int
    new_pictures: int
    """Images, and pages of PDFs."""

    @property
    def likely_tokens(self) -> int:
        return (self.measured or self.fixed_bytes // 4) + self.new_bytes // 4 + 1500 * self.new_pictures


def size_of(question: Question, model: str | None, pages: Mapping[str, int]) -> Size:
    parameters, (count, tokens) = question.parameters, question.measured.get(model or "", (0, 0))
    tools = [
        (tool.name, tool.description, tool.parameters_json_schema)
        for tool in (*parameters.function_tools, *parameters.output_tools)
    ]
    fixed = _bytes([tools, parameters.output_object, [part.content for part in parameters.instruction_parts or ()]])
    return weigh(question.messages[count:], pages)._replace(measured=tokens, fixed_bytes=fixed)


def weigh(messages: Sequence[ModelMessage], pages: Mapping[str, int]) -> Size:
    pictures = 0
    # Hidden reasoning may be sent back as input, by reference, and takes no bytes here.
    new = sum(m.usage.output_reasoning_tokens for m in messages if isinstance(m, ModelResponse))
    for part in (part for message in messages for part in message.parts):
        content = getattr(part, "content", None)
        items = content if isinstance(content, list) else [content]
        texts = [item for item in items if not isinstance(item, BinaryContent)]
        others = [getattr(part, name, None) for name in ("args", "signature", "tool_name", "tool_call_id")]
        new += _PER_PART + _bytes([texts, others])
        pictures += sum(pages.get(item.identifier, 1) for item in items if isinstance(item, BinaryContent | FileUrl))
    return Size(0, 0, new, pictures)


def cost_bound(size: Size, endpoint: Endpoint, max_output: int, searches: int, *, batched: bool = False) -> int | None:
    """In nano-dollars. None if the model has no price."""
    # The tools and the instructions count again, since they may have changed.
    tokens = _PER_REQUEST + size.measured + size.fixed_bytes + size.new_bytes
    tokens += min(_PER_PICTURE * size.new_pictures, endpoint.context_window or 10**12)
    # The model reads everything again after each search.
    tokens = sum(tokens + done * _PER_SEARCH for done in range(searches + 1))
    usd = dearest(endpoint.name, endpoint.config, tokens, max_output, searches, batched=batched)
    return None if usd is None else math.ceil(usd.scaleb(9))


def _bytes(value: object) -> int:
    return len(to_json(value, fallback=str, bytes_mode="base64"))
