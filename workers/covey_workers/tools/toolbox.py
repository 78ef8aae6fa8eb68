"""The tools of an agent, and what is sent with each of its model requests."""

from dataclasses import dataclass
from functools import cache

from pydantic_ai.messages import InstructionPart
from pydantic_ai.models import ModelRequestParameters

from covey.config import FAN_OUT
from covey.definition import Definition
from covey.errors import ConfigError
from covey_workers.answers import instructions_of
from covey_workers.tools.fan_out import FanOut
from covey_workers.tools.paging import ReadOutput
from covey_workers.tools.protocol import Tool
from covey_workers.tools.python import PythonTool

_python_tool = cache(PythonTool)


@dataclass(frozen=True)
class Toolbox:
    tools: dict[str, Tool]
    parameters: ModelRequestParameters


def build_toolbox(agent: Definition) -> Toolbox:
    """Forbidden tools stay listed, and paging is listed from the start: a list that changes loses the prompt cache."""
    listed: list[Tool] = [
        FanOut(agent) if name == FAN_OUT else _python_tool(name) for name in dict.fromkeys(agent.tools)
    ]
    tools: dict[str, Tool] = {}
    for tool in [*listed, ReadOutput()] if listed else []:
        if tools.setdefault(tool.definition.name, tool) is not tool:
            raise ConfigError(f"Two tools of one agent are named {tool.definition.name!r}. Rename one.")
    parameters = ModelRequestParameters(
        function_tools=[tool.definition for tool in tools.values()],
        instruction_parts=[InstructionPart(text) for text in instructions_of(agent)],
    )
    return Toolbox(tools, parameters)
