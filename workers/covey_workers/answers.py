"""Decides whether a reply that calls no tool is the run's answer."""

import json
import re

from pydantic_ai.messages import ModelResponse

from covey.definition import Definition
from covey.redaction import diagnostic
from covey.schemas import violations
from covey.text import load
from covey_workers.outcomes import Failed, Finished
from covey_workers.stretch import Stretch

_FENCED = re.compile(r"```(?:json)?\s(.*)```", re.DOTALL | re.IGNORECASE)


def instructions_of(agent: Definition) -> list[str]:
    parts = [agent.instructions] if agent.instructions else []
    if agent.goal:
        parts.append(f"Keep working until this goal is met, or say what blocks you:\n{agent.goal}")
    if agent.output_schema is not None:
        schema = json.dumps(agent.output_schema, ensure_ascii=False)
        parts.append(f"Give your final answer as JSON alone, with no other text, matching this JSON Schema:\n{schema}")
    return parts


def judge_answer(stretch: Stretch, reply: ModelResponse) -> Finished | Failed | None:
    """None if the model has been asked to repair its answer."""
    agent, text = stretch.agent, reply.text or ""
    if reply.finish_reason == "length":
        cap = f"max_output_tokens is {agent.max_output_tokens}"
        return Failed("output_truncated", f"The reply hit the token cap ({cap}). The part given is in the transcript.")
    if reply.finish_reason == "content_filter":
        reason = (reply.provider_details or {}).get("refusal", "")
        return Failed(
            "content_filtered", diagnostic(f"The model refused, or the provider withheld its reply. {reason}")
        )
    if agent.output_schema is None or not agent.check_output:
        return Finished(text)
    fenced = _FENCED.fullmatch(text.strip())
    try:
        value = load(fenced[1] if fenced else text)
    except ValueError as error:
        problems = [f"not valid JSON: {error}"]
    else:
        if not (problems := violations(agent.output_schema, value)):
            return Finished(value)
    summary = "; ".join(problems)
    if stretch.history.repairs_used >= agent.max_repairs:
        return Failed("invalid_output", diagnostic(f"The answer does not match output_schema: {summary}"))
    stretch.reject_answer(
        f"That does not match the JSON Schema: {summary}\nReply with corrected JSON alone.", repair=True
    )
    return None
