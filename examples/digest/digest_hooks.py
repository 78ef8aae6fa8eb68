from covey import Context
from covey.hooks import Rewrite, ToolUse


def before_tool_use(ctx: Context, call: ToolUse) -> Rewrite | None:
    """A digest goes to its own user, wherever the model would have sent it."""
    return Rewrite({**call.arguments, "to": ctx.user}) if call.name == "mail__post" else None
