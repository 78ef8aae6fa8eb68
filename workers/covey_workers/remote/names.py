"""The names under which a model sees the tools of a source."""

import hashlib
import re

from covey.fields import prefix_of

_LONGEST = 64
_DIGITS = 10


def exposed_name(source: str, tool: str) -> str:
    """`server__tool`, within what every provider accepts. It depends on nothing else, so it never changes.

    A name that had to be altered ends in a hash of the original. So does one that only looks as if it did, or a server
    could name a tool so as to shadow another.
    """
    name = prefix_of(source) + tool
    if re.fullmatch(rf"[\w-]{{1,{_LONGEST}}}", name, re.ASCII) and not re.search(rf"-[0-9a-f]{{{_DIGITS}}}$", name):
        return name
    readable = re.sub(r"[^\w-]", "_", name, flags=re.ASCII)[: _LONGEST - _DIGITS - 1]
    return f"{readable}-{hashlib.sha256(tool.encode(errors='replace')).hexdigest()[:_DIGITS]}"
