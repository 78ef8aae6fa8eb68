"""Runs for a person to read."""

import json
import sys
from collections.abc import Iterator
from typing import Any

from rich.console import Console
from rich.text import Text

from covey import Client, Event, Run
from covey.fields import ARCADE, DEFAULT_ACCOUNT
from covey.types import Message, Wait, WaitKind
from covey_cli.output import brief, money, note, plain

_CHILDREN_SHOWN = 25


def cost_tree(client: Client, run: Run, prefix: str = "", indent: str = "") -> Iterator[str]:
    cost = money(run.cost_usd, run.cost_complete)
    own = f" (own ${run.own_cost_usd:f})" if run.subagents and run.cost_complete else ""
    seconds = "" if run.duration_s is None else f"  {run.duration_s:.1f}s"
    calls = f"{run.usage.model_calls} call{'' if run.usage.model_calls == 1 else 's'}"
    yield f"{prefix}{run.agent}  {run.status}  {cost}{own}  {calls}{seconds}  {brief(run.input, 40)}"
    children = client.children(run.id) if run.subagents else []
    for child in children[:_CHILDREN_SHOWN]:
        last = child is children[-1]
        yield from cost_tree(client, child, indent + ("└─ " if last else "├─ "), indent + ("   " if last else "│  "))
    if len(children) > _CHILDREN_SHOWN:
        yield f"{indent}└─ and {len(children) - _CHILDREN_SHOWN} more"


def transcript(messages: list[Message]) -> Iterator[str]:
    for message in messages:
        if message.content is not None:
            yield f"[{message.role}{' error' * message.is_error}] {plain(message.content)}"
        for call in message.tool_calls:
            yield f"[{message.role}] {_call(call.name, call.arguments, 2000)}"


def _visible(text: str) -> str:
    """Whole, with every character that could hide or reorder text as an escape."""
    return "".join(each if each.isprintable() else json.dumps(each)[1:-1] for each in text)


def subject(wait: Wait) -> str:
    if wait.kind is WaitKind.CONNECTION:
        account = f" (account {wait.account})" if wait.account not in (None, DEFAULT_ACCOUNT) else ""
        return f"connection to {wait.server}{account}"
    return f"${wait.needed_usd:f} of {wait.budget_id}" if wait.kind is WaitKind.BUDGET else wait.kind


def particulars(wait: Wait) -> Iterator[str]:
    """What a person must read before answering, in lines."""
    if wait.kind is WaitKind.APPROVAL:
        yield _visible(f"{wait.tool} {json.dumps(wait.arguments, ensure_ascii=False)}")
    if wait.kind is WaitKind.INPUT:
        yield from map(_visible, f"{f'{wait.tool} asks: ' if wait.tool else ''}{wait.question}".splitlines())
        if wait.url:
            yield f"Open, if you trust it: {_visible(wait.url)}"
        if wait.answer_schema is not None:
            yield f"The answer must fit: {_visible(json.dumps(wait.answer_schema, ensure_ascii=False))}"
    if wait.purpose:
        yield f"The agent says: {_visible(wait.purpose)}"


def invitation(wait: Wait) -> str:
    """What a person can do about a wait."""
    details = "".join(f"\n  {line}" for line in particulars(wait))
    refusal = f"covey waits deny {wait.id} --reason TEXT"
    if wait.kind is WaitKind.BUDGET:
        cause = f"The next call may cost up to ${wait.needed_usd:f}, more than is left of the budget."
        return f"{cause}\nTo go on, set a higher cap: covey budgets set {wait.budget_id} USD"
    if wait.kind is WaitKind.APPROVAL:
        return f"This call needs a yes:{details}\nTo answer:\n  covey waits approve {wait.id}\n  {refusal}"
    if wait.kind is WaitKind.INPUT:
        answer = f"covey waits answer {wait.id}{'' if wait.url else ' VALUE'}"
        return f"The run needs input:{details}\nTo answer:\n  {answer}\n  {refusal}"
    what = subject(wait).removeprefix("connection to ") + (f" for {brief(wait.user, 60)}" if wait.user else "")
    return f"To connect {what}, open:\n  {wait.url}{details}\nTo go on without it: covey waits skip {wait.id}"


def _shared_by(wait: Wait) -> tuple[str | None, ...]:
    """The same for all waits that one answer ends."""
    if wait.kind is not WaitKind.CONNECTION:
        return (wait.budget_id or wait.id,)
    return (wait.server, wait.account, *(wait.scopes if str(wait.server).startswith(ARCADE) else ()))


class Invitations:
    """One answer serves a whole tree or batch, so the same thing is asked again only once that wait has closed."""

    def __init__(self) -> None:
        self._shown: dict[tuple[str | None, ...], str] = {}

    def new_in(self, waits: list[Wait]) -> Iterator[str]:
        open_ids = {wait.id for wait in waits}
        self._shown = {key: wait_id for key, wait_id in self._shown.items() if wait_id in open_ids}
        for wait in waits:
            if wait.kind.on_person and (key := _shared_by(wait)) not in self._shown:
                self._shown[key] = wait.id
                yield invitation(wait)


def with_invitations(client: Client, run_id: str) -> Iterator[Event]:
    """The run's events. Whenever the tree starts to wait on a person, what to do goes to standard error."""
    invitations = Invitations()
    for event in client.events(run_id):
        if _waits_on_person(event):
            for text in invitations.new_in(client.get(run_id).waits):
                note(text)
        yield event


def _waits_on_person(event: Event) -> bool:
    return event.type in ("wait.opened", "subagent.waiting") and WaitKind(event.data["kind"]).on_person


def show_progress(events: Iterator[Event]) -> None:
    """A line on standard error for each step, and on a terminal a spinner for what is happening now."""
    console = Console(stderr=True, highlight=False, soft_wrap=True)
    started = finished = 0
    streamed = ""
    with console.status("queued") as spinner:
        for event in events:
            data, lines, doing = event.data, [], None
            match event.type:
                case "run.started" | "run.resumed" | "tool.finished":
                    doing = "thinking"
                    if data.get("is_error"):
                        lines = [f"✗ {brief(data['name'], 64)}: {brief(data['content'], 150)}"]
                case "model.delta":
                    doing = streamed = (streamed + data["text"])[-70:]
                case "model.replied":
                    lines = [f"→ {_call(call['name'], call['arguments'], 90)}" for call in data["tool_calls"]]
                case "model.failed":
                    lines = [f"✗ {data['model']}: {brief(data['message'], 150)}"]
                    doing = "waiting to try the model again"
                case "run.declined":
                    lines = [f"✗ {brief(data['worker'], 64)} cannot run it: {brief(data['message'], 200)}"]
                    doing = "waiting for a worker that can"
                case "goal.judged":
                    lines = [f"goal {data['verdict']}: {brief(data['reason'], 150)}"]
                case "hook.failed":
                    lines = [f"✗ {data['hook']}: {brief(data['message'], 150)}"]
                case "model.deferred":
                    doing = "waiting for the model's rate limit"
                case "server.failed" | "server.skipped":
                    lines = [f"✗ {data['server']}: {brief(data.get('message') or data['reason'], 150)}"]
                case _ if _waits_on_person(event):
                    doing = f"waiting for a person: {data['kind']}"
                case "tool.started":
                    doing = f"running {data['name']}"
                case "subagents.started":
                    started += data["count"]
                    doing = f"waiting for {started - finished} subagents"
                case "subagent.finished":
                    finished += 1
                    doing = f"waiting for {max(0, started - finished)} subagents"
                    if started <= _CHILDREN_SHOWN or data["status"] != "succeeded" or finished % (started // 10) == 0:
                        lines = [f"  subagent {finished}{f'/{started}' if started else ''} {data['status']}"]
            for line in lines:
                console.print(Text(line))
            if doing:
                spinner.update(Text(brief(doing, 70)))


def report(client: Client, run: Run) -> None:
    if run.error:
        note(f"Error: {run.id} {run.status} ({run.error.code}): {plain(run.error.message)}")
    if run.output is not None or not run.error:
        answer = run.output if isinstance(run.output, str) else json.dumps(run.output, indent=2, ensure_ascii=False)
        print(plain(answer) if sys.stdout.isatty() else answer, flush=True)  # A pipe or a file gets it byte for byte.
    note("\n" + "\n".join(cost_tree(client, run)))


def _call(name: str, arguments: Any, width: int) -> str:
    return f"{brief(name, 64)} {brief(json.dumps(arguments, ensure_ascii=False), width)}"
