"""Serves a script in the chat completions format."""

import asyncio
import inspect
import itertools
import json
import re
import time
from collections.abc import Iterator
from typing import Any

from aiohttp import web

from covey.testing.hosting import LoopbackServer
from covey.testing.script import Call, Failure, Reply, Request, Script, Tokens


class ScriptedModel(LoopbackServer):
    """A context manager that serves `script` from a thread, on a free loopback port.

    Point a model at it with `model = "openai-chat:NAME"` and `base_url` set to its `url`.
    """

    def __init__(self, script: Script, *, host: str = "127.0.0.1", port: int = 0, record: bool = True) -> None:
        super().__init__(host=host, port=port)
        self.script = script
        self.requests: list[Request] = []
        self.billed: list[tuple[Request, Tokens]] = []
        """The requests that got a reply, with its tokens: the provider's own books."""
        self._record = record
        self._numbers = itertools.count(1)
        self.url = f"{self.origin}/v1"

    def routes(self) -> list[web.RouteDef]:
        return [web.post("/v1/chat/completions", self._complete)]

    async def _complete(self, http: web.Request) -> web.StreamResponse:
        raw = await http.read()
        request = Request(json.loads(raw), http.headers, time.time())
        if self._record:
            self.requests.append(request)
        try:
            answer = self.script(request)
            answer = await answer if inspect.isawaitable(answer) else answer
        except Exception as error:
            answer = Failure(400, f"The script raised {error!r}")  # Not a 500, which would be retried.
        if isinstance(answer, web.StreamResponse):
            return answer
        if isinstance(answer, Failure):
            body = {"error": {"message": answer.message, "type": answer.code, "code": answer.code}}
            return web.json_response(body, status=answer.status, headers=answer.headers)
        if isinstance(answer, str):
            answer = Reply(answer)
        elif not isinstance(answer, Reply):
            answer = Reply(calls=[answer] if isinstance(answer, Call) else answer)
        if answer.delay:
            await asyncio.sleep(answer.delay)
        written = len(answer.text or "") + sum(len(call.name + call.arguments_json) for call in answer.calls)
        tokens = answer.tokens or Tokens(len(raw) // 4, written // 4 + 1)
        if self._record:
            self.billed.append((request, tokens))
        return _response(request, answer, tokens, next(self._numbers))


def _response(request: Request, reply: Reply, tokens: Tokens, number: int) -> web.Response:
    head = {"id": f"chatcmpl-{number}", "created": int(request.received_at), "model": request.body["model"]}
    counts = {
        "prompt_tokens": tokens.input,
        "completion_tokens": tokens.output,
        "total_tokens": tokens.input + tokens.output,
        **({"prompt_tokens_details": {"cached_tokens": tokens.cache_read}} if tokens.cache_read else {}),
    }
    usage = {"usage": counts} if reply.report_usage else {}
    calls = [
        {
            "id": f"call_{number}_{index}",
            "type": "function",
            "function": {"name": c.name, "arguments": c.arguments_json},
        }
        for index, c in enumerate(reply.calls)
    ]
    finish = reply.finish_reason or ("tool_calls" if calls else "stop")
    if not request.body.get("stream"):
        message = {"role": "assistant", "content": reply.text, **({"tool_calls": calls} if calls else {})}
        choices = [{"index": 0, "message": message, "finish_reason": finish}]
        return web.json_response({**head, "object": "chat.completion", "choices": choices, **usage})

    def chunks() -> Iterator[dict[str, Any]]:
        yield {"choices": []}  # As Azure begins.
        for word in re.findall(r"\s*\S+|\s+", reply.text or ""):
            yield {"choices": [{"index": 0, "delta": {"role": "assistant", "content": word}}]}
        for index, call in enumerate(calls):
            yield {"choices": [{"index": 0, "delta": {"role": "assistant", "tool_calls": [{"index": index, **call}]}}]}
        yield {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]}
        if usage:
            yield {"choices": [], **usage}

    events = [json.dumps({**head, "object": "chat.completion.chunk", **chunk}) for chunk in chunks()]
    return web.Response(text="".join(f"data: {e}\n\n" for e in [*events, "[DONE]"]), content_type="text/event-stream")
