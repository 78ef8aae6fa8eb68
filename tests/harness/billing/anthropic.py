"""Messages and Message Batches.

The cache follows the documented rules: at most four breakpoints, 1,024 tokens at least, a hit only on an entry that a
breakpoint wrote, looked for up to 20 blocks back, readable once the writer's reply has begun, and kept five minutes.
In a batch, where hits are not promised, there are none.
"""

import hashlib
import json
import time
from datetime import UTC, datetime

from aiohttp import web

from covey.testing import Call, Failure
from tests.harness.billing.provider import CANCELLED, EXPIRED, OUTPUT_TOKENS, Provider

_ERRORS = {400: "invalid_request_error", 401: "authentication_error", 429: "rate_limit_error", 529: "overloaded_error"}


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


class Anthropic(Provider):
    model, base = "anthropic:claude-sonnet-4-5", ""

    def reset(self, script=None):
        super().reset(script)
        self.cache = {}

    def routes(self):
        return [
            web.post("/v1/messages", self.live),
            web.post("/v1/messages/batches", self._create),
            web.get("/v1/messages/batches", self._list),
            web.get("/v1/messages/batches/{id}", self.poll),
            web.post("/v1/messages/batches/{id}/cancel", self.cancel),
            web.get("/v1/messages/batches/{id}/results", self._results),
        ]

    def read(self, body):
        prompt, turn = "", 0
        for message in body["messages"]:
            if message["role"] == "assistant":
                turn += 1
            elif texts := [block["text"] for block in _blocks(message["content"]) if block["type"] == "text"]:
                prompt, turn = texts[-1], 0
        return prompt, turn

    def count(self, body, batched):
        blocks = [*body.get("tools", ()), *_blocks(body.get("system", []))]
        blocks += [{**block, "role": m["role"]} for m in body["messages"] for block in _blocks(m["content"])]
        marks = [index for index, block in enumerate(blocks) if "cache_control" in block]
        marks += [len(blocks) - 1] * ("cache_control" in body)
        assert len(marks) <= 4
        digest, keys, ends, now = hashlib.sha256(body["model"].encode()), [], [0], time.time()
        for block in blocks:
            digest.update(text := json.dumps({**block, "cache_control": None}, sort_keys=True).encode())
            keys.append(digest.digest())
            ends.append(ends[-1] + len(text) // 4)
        marks = [index for index in marks if ends[index + 1] >= 1024]
        near = {index for mark in marks for index in range(max(0, mark - 20), mark + 1)}
        hits = [i for i in near if not batched and now - 300 < self.cache.get(keys[i], 0) <= now]
        read = ends[max(hits, default=-1) + 1]
        for index in marks:
            self.cache[keys[index]] = now if index in hits else min(self.cache.get(keys[index], 1e18), now + self.delay)
        return ends[-1], read, ends[max(marks, default=-1) + 1] - read

    def reply(self, answer, bill, number):
        block = {"type": "text", "text": answer}
        if isinstance(answer, Call):
            block = {"type": "tool_use", "id": f"toolu_{number}", "name": answer.name, "input": answer.arguments}
        usage = {"input_tokens": bill.input - bill.read - bill.written, "output_tokens": OUTPUT_TOKENS}
        usage |= {"cache_read_input_tokens": bill.read, "cache_creation_input_tokens": bill.written}
        head = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": "claude-sonnet-4-5"}
        stop = "tool_use" if isinstance(answer, Call) else "end_turn"
        return {**head, "content": [block], "stop_reason": stop, "usage": usage}

    def error(self, failure):
        return {
            "type": "error",
            "error": {"type": _ERRORS.get(failure.status, "api_error"), "message": failure.message},
        }

    def show(self, job):
        counts = dict.fromkeys(("processing", "succeeded", "errored", "canceled", "expired"), 0)
        for request_id in job.requests:
            counts[self._result(job.results[request_id])["type"] if job.ending else "processing"] += 1
        return {
            "id": job.id,
            "type": "message_batch",
            "processing_status": "ended" if job.ending else "in_progress",
            "request_counts": counts,
            "created_at": datetime.fromtimestamp(job.created_at, UTC).isoformat(),
            "expires_at": datetime.fromtimestamp(job.created_at + 86_400, UTC).isoformat(),
            "results_url": job.ending and f"{self.origin}/v1/messages/batches/{job.id}/results",
        }

    def _result(self, result):
        if isinstance(result, Failure):
            return {"type": "errored", "error": self.error(result)}
        if result in (EXPIRED, CANCELLED):
            return {"type": "expired" if result == EXPIRED else "canceled"}
        return {"type": "succeeded", "message": result}

    async def _create(self, http):
        requests = (await http.json())["requests"]
        return await self.create({each["custom_id"]: each["params"] for each in requests}, self.show)

    async def _list(self, _):
        return await self.listing("data")

    async def _results(self, http):
        results = reversed(self.jobs[http.match_info["id"]].results.items())  # No order is promised.
        return await self.lines({"custom_id": key, "result": self._result(result)} for key, result in results)
