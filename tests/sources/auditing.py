"""Hooks that show what they were given."""

from covey.hooks import Rewrite


def before_tool_use(ctx, use):
    if use.arguments.get("id") in (7, 8):
        return Rewrite({"id": 70 if use.arguments["id"] == 7 else "eighty"})
    return None


def after_tool_use(ctx, use, result):
    return f"{use.name} gave {result}" if use.name.startswith("big__") else None
