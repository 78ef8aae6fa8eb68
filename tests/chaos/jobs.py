"""The kinds of run in the load. A prompt is a kind and a unique name, by which the servers' books know the run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple

from covey.testing import Call

MAX_OUTPUT = 100
NANOS_PER_INPUT, NANOS_PER_OUTPUT = 10, 100_000
CALL_USD = Decimal(MAX_OUTPUT * NANOS_PER_OUTPUT) / 10**9
"""About what a call reserves. Input is nearly free and replies are long, so one call too many passes a budget."""
TREE_USD = 8 * CALL_USD
ABSENT, THRIFTY = "absent", "thrifty"
POISON = "poison 0"
HOME, GUEST = "default", "guest"
"""The two tenants. Their users have the same names."""

Move = Callable[[str], Sequence[Call]]
"""From a run's name to the calls of one reply."""


@dataclass(frozen=True)
class Kind:
    moves: Sequence[Move]
    weight: int = 0
    """Its share of the submitted runs. The others come from fan-outs, the batch and schedules."""
    runs: int = 1
    """The least that it makes, itself included."""
    endings: Sequence[str] = ("succeeded",)
    """`succeeded`, or an error code."""
    options: dict = field(default_factory=dict)


def use(*tools, **arguments) -> Move:
    return lambda name: [Call(tool, arguments) for tool in tools]


def fan_out(*kinds, **options) -> Move:
    return lambda name: [Call("fan_out", {"tasks": [f"{k} {name}.{n}" for n, k in enumerate(kinds)], **options})]


_PAY = [use("transfer")]
_CONNECTED = [use("office__read", echo=True), use("office__write")]
_OVER_BUDGET = ("succeeded", "budget_exceeded")

KINDS = {
    "plain": Kind([use("balance"), use("transfer")], 30),
    "parallel": Kind([use("transfer", "balance", "transfer")], 10),
    "delayed": Kind(_PAY, 3),
    "flaky": Kind([use("spill", fail=False), use("spill", fail=True)], 3),
    "approved": Kind([use("wire", "transfer")], 4),
    "connected": Kind(_CONNECTED, 10, options={"agent": "connected"}),
    "fan": Kind([fan_out(*["leaf"] * 5, max_concurrency=3), use("transfer")], 6, runs=6),
    "tree": Kind([fan_out("branch", "branch", context="fresh")], 2, runs=7),
    "strict": Kind([fan_out("heir", forbidden_tools=["transfer"])], 2, runs=3),
    "hasty": Kind([fan_out("hurried", "hanging", timeout=3)], 2, runs=3),
    "cancelled": Kind([fan_out("doomed", "doomed", "doomed")], 3, endings=("succeeded", "cancelled")),
    "capped": Kind(
        [fan_out(*["spender"] * 6)], 2, endings=_OVER_BUDGET, options={"agent": "frugal", "budget_usd": TREE_USD}
    ),
    "thrifty": Kind(_PAY, 4, endings=_OVER_BUDGET, options={"agent": "frugal", "user": THRIFTY}),
    "parked": Kind(_CONNECTED, options={"agent": "connected", "user": ABSENT}),
    "poison": Kind([use("crash")], endings=["worker_crashed"]),
    "probe": Kind([]),
    "row": Kind(_PAY),
    "tick": Kind(_PAY),
    "replaceable": Kind([use("balance"), use("balance"), use("transfer")], endings=("succeeded", "replaced")),
    "leaf": Kind(_PAY),
    "branch": Kind([fan_out("leaf", "leaf")]),
    "heir": Kind([fan_out("denied", agent="frugal")]),
    "denied": Kind(_PAY),
    "hurried": Kind(_PAY, endings=("succeeded", "timeout", "not_started")),
    "hanging": Kind([], endings=("timeout", "not_started")),
    "doomed": Kind(_PAY, endings=("succeeded", "cancelled")),
    "spender": Kind(_PAY, endings=_OVER_BUDGET),
}


class Schedule(NamedTuple):
    seconds: int
    kind: str
    options: dict


SCHEDULES = {  # By their rule for overlaps.
    "allow": Schedule(1, "tick", {"catch_up": "all", "max_backlog": 1000}),
    "queue": Schedule(3, "tick", {"session": "continue", "max_backlog": 3}),
    "skip": Schedule(1, "tick", {}),
    "replace": Schedule(2, "replaceable", {}),
}


def kind_of(prompt):
    return prompt.partition(" ")[0]


def account_of(tenant, user):
    return f"{user} of {tenant}"


def calls_for(prompt, turn):
    """Empty when it is time to answer."""
    kind, _, name = prompt.partition(" ")
    moves = KINDS[kind].moves
    return moves[turn](name) if turn < len(moves) else []


def monthly_usd(runs):
    """The thrifty user's, which is spent about halfway through."""
    return max(3, runs // 50) * CALL_USD


def config(model_url, office_url, runs, *, fenced):
    tools = [f"tests.chaos.tools:{name}" for name in ("transfer", "wire", "balance", "spill", "crash")]
    tools += ["fan_out"] if fenced else ["fan_out", "tests.chaos.unfenced:sabotaged"]
    model = f"""
model = "openai-chat:scripted"
base_url = "{model_url}"
api_key = "${{PROVIDER_KEY}}"
price = {{ input = {NANOS_PER_INPUT / 1000}, output = {NANOS_PER_OUTPUT / 1000} }}
timeout = 20"""
    agent = f"""
model = "main"
max_output_tokens = {MAX_OUTPUT}
tool_timeout = 10
tenants = ["*"]"""
    return f"""
[models.main]{model}

[models.limited]{model}
rpm = 6000
max_concurrency = 20

[mcp.office]
url = "{office_url}"
oauth = {{ allow_insecure_http = true }}
tenants = ["*"]

[tenants.{GUEST}]
max_published = 4

[budgets.thrift]
usd = {monthly_usd(runs)}
per = "month"
scope = "user"
users = ["{THRIFTY}"]

[agents.default]{agent}
tools = {tools}
approve = ["wire"]
models = ["limited"]
subagents = ["frugal"]

[agents.frugal]{agent}
tools = {tools}
on_budget = "fail"

[agents.connected]{agent}
tools = ["mcp:office/read", "mcp:office/write"]
"""
