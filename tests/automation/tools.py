from covey import Context, tool
from tests.harness.tools import effect, gated


@tool
def latecomer(ctx: Context, path: str) -> str:
    """Blocks until the gate opens, sends its events, and leaves a second mark."""
    gated(path)
    ctx.emit("ext.test.late", persist=True)
    ctx.emit("ext.test.late")
    return effect(path)
