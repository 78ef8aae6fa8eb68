"""The tools. Each is a call of `/v1` with the caller's key.

None of them answers a wait, and none returns a connect link: those are for people.
"""

from collections.abc import Awaitable, Callable
from decimal import Decimal
from functools import wraps
from importlib.metadata import version
from typing import Annotated, Any, Literal, TypeVar

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.server.transport_security import TransportSecuritySettings
from mcp.types import ToolAnnotations
from pydantic import BaseModel, Field
from starlette.types import Receive, Scope, Send

from covey.client.exchange import given, key_of
from covey.errors import ApiError
from covey.types import Run, RunStatus
from covey.types.batches import Batch
from covey_api.bodies import MAX_BODY_BYTES
from covey_api.inside import Inside, path_of
from covey_api.transcript import BOOKKEEPING

Result = dict[str, Any]
Tool = TypeVar("Tool", bound=Callable[..., Awaitable[Result]])

Wait = Annotated[float, Field(ge=0, le=60, description="Seconds to wait for it to end, or to need a person.")]
Agent = Annotated[str | None, Field(description="A name from list_agents.")]
User = Annotated[str | None, Field(description="The user to act for, whose connections are used.")]
Budget = Annotated[Decimal | None, Field(description="A cap in US dollars that spending never passes.")]
Schema = Annotated[dict[str, Any] | None, Field(description="A JSON Schema that the output must match.")]
Key = Annotated[str | None, Field(description="Calling again with the same key starts nothing new.")]
Limit = Annotated[int, Field(ge=1, le=200)]
Cursor = Annotated[str | None, Field(description="The next_cursor of the page before.")]

_server = MCPServer(
    "covey",
    version=version("covey"),
    instructions=(
        "Covey runs AI agents as durable jobs. Use start_run for one task and start_batch for many. They go on without"
        " you: keep the id, and call get_run or get_batch with `wait` until it has ended. A job with `waits` of kind"
        " approval, input, connection or budget needs a person, who will find it in the inbox of Covey's dashboard."
    ),
    log_level=None,
    subscriptions=False,
)
_READS = ToolAnnotations(read_only_hint=True, open_world_hint=False)
_STARTS = ToolAnnotations(read_only_hint=False, open_world_hint=True)
_STOPS = ToolAnnotations(read_only_hint=False, destructive_hint=True, idempotent_hint=True, open_world_hint=False)


async def answer(api: Inside, scope: Scope, receive: Receive, send: Send) -> None:
    """With no session, so any API process can take any request."""
    # A page that rebinds a name to this host has no key, so the SDK's list of allowed hosts would add nothing.
    any_host = TransportSecuritySettings(enable_dns_rebinding_protection=False)
    _server.streamable_http_app(
        stateless_http=True, json_response=True, transport_security=any_host, max_request_body_size=MAX_BODY_BYTES
    )
    async with (manager := _server.session_manager).run():
        await manager.handle_request({**scope, "covey.api": api}, receive, send)


def _tool(annotations: ToolAnnotations) -> Callable[[Tool], Tool]:
    def register(function: Tool) -> Tool:
        @wraps(function)
        async def call(**arguments: Any) -> Result:
            try:
                return await function(**arguments)
            except ApiError as refusal:
                raise ToolError(f"{refusal.code}: {refusal.detail}") from None

        _server.add_tool(call, annotations=annotations)
        return function

    return register


def _api(context: Context[Any, Any]) -> Inside:
    assert context.request_context.request
    api: Inside = context.request_context.request.scope["covey.api"]
    return api


def _plain(model: BaseModel, **options: Any) -> Result:
    return model.model_dump(mode="json", **options)


def _job(job: Run | Batch) -> Result:
    """Without the input, which the caller has."""
    waits = [_plain(wait, exclude={"url"}, exclude_defaults=True) for wait in job.waits]
    return {**_plain(job, exclude={"input"}), "waits": waits}


@_tool(_READS)
async def list_agents(context: Context[Any, Any]) -> Result:
    """The agents that you can run, with their tools."""
    return {"data": [_plain(agent) for agent in await _api(context).agents()]}


@_tool(_STARTS)
async def start_run(
    context: Context[Any, Any],
    input: Annotated[str, Field(description="The task.")],
    agent: Agent = None,
    user: User = None,
    session_id: Annotated[str | None, Field(description="A session to continue.")] = None,
    budget_usd: Budget = None,
    timeout: Annotated[float | None, Field(description="Seconds after which the run is stopped.")] = None,
    output_schema: Schema = None,
    idempotency_key: Key = None,
    wait: Wait = 30,
) -> Result:
    """Give an agent a task. Returns the run, with its `output` if it ended within `wait`."""
    body = {"input": input, "agent": agent, "user": user, "session_id": session_id, "budget_usd": budget_usd}
    body = given({**body, "timeout": timeout, "output_schema": output_schema})
    key = key_of({"idempotency_key": idempotency_key})
    return _job(await _api(context).post(Run, "/v1/runs", body, key, wait=wait))


@_tool(_READS)
async def get_run(context: Context[Any, Any], run_id: str, wait: Wait = 0) -> Result:
    """A run's status, output or error, cost, and what it waits for."""
    return _job(await _api(context).read(Run, path_of("runs", run_id), wait=wait))


@_tool(_READS)
async def get_transcript(context: Context[Any, Any], run_id: str, limit: Limit = 50, cursor: Cursor = None) -> Result:
    """What a run did, as events in order: the model's replies, tool results, waits and failures."""
    return _plain(await _api(context).journal(run_id, without=BOOKKEEPING, limit=limit, cursor=cursor))


@_tool(_READS)
async def list_runs(
    context: Context[Any, Any],
    status: RunStatus | None = None,
    agent: Agent = None,
    limit: Limit = 20,
    cursor: Cursor = None,
) -> Result:
    """Runs, newest first, each with the beginning of its input."""
    page = await _api(context).runs(status=status, agent=agent, limit=limit, cursor=cursor)
    shown = {"id", "status", "agent", "user", "error", "cost_usd", "cost_complete", "created_at"}
    runs = [{**_plain(run, include=shown), "input": run.input[:200]} for run in page.data]
    return {"data": runs, "next_cursor": page.next_cursor}


@_tool(_STOPS)
async def cancel_run(context: Context[Any, Any], run_id: str) -> Result:
    """Stop a run and its subagents."""
    return _job(await _api(context).cancel(run_id))


@_tool(_STARTS)
async def start_batch(
    context: Context[Any, Any],
    inputs: Annotated[list[str], Field(description="One for each run.")],
    template: Annotated[str | None, Field(description="A prompt in which {input} stands for each input.")] = None,
    name: str | None = None,
    agent: Agent = None,
    user: User = None,
    budget_usd: Budget = None,
    max_concurrency: int | None = None,
    output_schema: Schema = None,
    idempotency_key: Key = None,
    wait: Wait = 0,
) -> Result:
    """Run an agent once for each input, under one budget. Read the answers with get_batch_results."""
    body = {"inputs": inputs, "template": template, "name": name, "agent": agent, "user": user}
    limits = {"budget_usd": budget_usd, "max_concurrency": max_concurrency, "output_schema": output_schema}
    key = key_of({"idempotency_key": idempotency_key})
    return _job(await _api(context).post(Batch, "/v1/batches", given({**body, **limits}), key, wait=wait))


@_tool(_READS)
async def get_batch(context: Context[Any, Any], batch_id: str, wait: Wait = 0) -> Result:
    """A batch's status, counts, cost and time left."""
    return _job(await _api(context).read(Batch, path_of("batches", batch_id), wait=wait))


@_tool(_READS)
async def get_batch_results(
    context: Context[Any, Any],
    batch_id: str,
    only: Literal["active", "succeeded", "failed"] | None = None,
    limit: Limit = 50,
    cursor: Cursor = None,
) -> Result:
    """A page of a batch's rows in input order, each with its output or error."""
    return _plain(await _api(context).batch_rows(batch_id, only=only, limit=limit, cursor=cursor))


@_tool(_STOPS)
async def cancel_batch(context: Context[Any, Any], batch_id: str) -> Result:
    """Stop a batch. The results so far are kept."""
    return _job(await _api(context).cancel_batch(batch_id))
