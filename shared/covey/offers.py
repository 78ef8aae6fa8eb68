"""What `covey.toml` offers to callers other than the operator."""

from covey.config import DEFAULT_QUEUE, Config
from covey.errors import invalid
from covey.types import RunRequest


def require_offered(config: Config, tenant: str, request: RunRequest) -> None:
    """Only the operator may look beyond the agent for a model or a queue."""
    agent = config.agents.get(request.agent)
    if agent is None or not agent.granted_to(tenant):
        return  # `admit` refuses it.
    offered = list(dict.fromkeys(filter(None, [agent.model, *agent.models])))
    if (request.model or agent.model) not in offered and (request.model or not agent.entry):
        choice = f"Choose from: {', '.join(offered)}." if offered else "The operator has given it none."
        raise invalid(f"model: the agent {request.agent!r} does not offer this model. {choice}", "unknown_model")
    if request.queue not in (None, queue := agent.queue or DEFAULT_QUEUE):
        raise invalid(f"queue: the agent runs only on the queue {queue!r}.")
