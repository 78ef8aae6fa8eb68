"""What outside servers were seen to do."""

import pytest
from mcp.types import CallToolResult

from covey_workers.mcp.delivery import Delivery
from covey_workers.mcp.results import convert
from tests.harness.mcp_tools import PNG

MEDIA = [
    {"type": "image", "mimeType": "image/png", "data": PNG},
    {"type": "audio", "mimeType": "audio/wav", "data": PNG},
    {"type": "resource", "resource": {"uri": "file:///a.bin", "mimeType": "application/zip", "blob": PNG}},
]


def converted(content, structured):
    return convert(CallToolResult.model_validate({"content": content, "structuredContent": structured}), Delivery())


@pytest.mark.parametrize("block", MEDIA, ids=lambda block: block["type"])
def test_media_that_is_repeated_as_structured_content_is_not_shown_as_base64(block):
    assert converted([block], {"content": [block]}) == converted([block], None)


def test_structured_content_that_says_more_than_the_media_is_kept():
    assert converted(MEDIA[:1], {"width": 1}) != converted(MEDIA[:1], None)
