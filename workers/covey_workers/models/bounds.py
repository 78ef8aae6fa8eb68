"""An upper bound on what the next model call can cost, for a budget to reserve."""

import math
from collections.abc import Sequence

from pydantic_ai.messages import BinaryContent, ModelMessage, ModelResponse
from pydantic_ai.models import ModelRequestParameters

from covey.prices import dearest
from covey.text import dump
from covey_workers.history import History
from covey_workers.models.catalog import Endpoint

# No tokenizer makes more tokens than a text has bytes. These allow for what providers add around the text.
_PER_REQUEST = 1000
_PER_PART = 32
_PER_IMAGE = 50_000


def cost_bound(history: History, endpoint: Endpoint, parameters: ModelRequestParameters, max_output: int) -> int | None:
    """In nano-dollars. None if the model has no price."""
    usd = dearest(endpoint.name, endpoint.config, input_bound(history, endpoint.name, parameters), max_output)
    return None if usd is None else math.ceil(usd.scaleb(9))


def input_bound(history: History, model: str, parameters: ModelRequestParameters) -> int:
    """What this model last measured, and a token for each byte since. Tools and instructions may have changed."""
    tools = [(tool.name, tool.description, tool.parameters_json_schema) for tool in parameters.function_tools]
    fixed = _PER_REQUEST + _bytes([tools, [part.content for part in parameters.instruction_parts or ()]])
    count, tokens = history.measured.get(model, (0, 0))
    return fixed + tokens + _size(history.messages[count:])


def _size(messages: Sequence[ModelMessage]) -> int:
    # Hidden reasoning may be sent back as input, by reference, and takes no bytes here.
    total = sum(m.usage.output_reasoning_tokens for m in messages if isinstance(m, ModelResponse))
    for part in (part for message in messages for part in message.parts):
        content = getattr(part, "content", None)
        items = content if isinstance(content, list) else [content]
        texts = [item for item in items if not isinstance(item, BinaryContent)]
        others = [getattr(part, name, None) for name in ("args", "signature", "tool_name", "tool_call_id")]
        total += _PER_PART + _bytes([texts, others]) + _PER_IMAGE * (len(items) - len(texts))
    return total


def _bytes(value: object) -> int:
    return len(dump(value).encode())
