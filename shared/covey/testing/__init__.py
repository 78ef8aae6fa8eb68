"""A scripted, OpenAI-compatible model on loopback, for tests, demos and benchmarks."""

from covey.testing.script import Call, Failure, Reply, Request, Script, Tokens
from covey.testing.server import ScriptedModel

__all__ = ["Call", "Failure", "Reply", "Request", "Script", "ScriptedModel", "Tokens"]
