"""Responses, Files and Batches. A file with one bad line fails whole, as does one past the limit on queued tokens."""

import json

from aiohttp import web

from covey.testing import Call, Failure
from tests.harness.billing.provider import CANCELLED, EXPIRED, OUTPUT_TOKENS, Provider


class OpenAI(Provider):
    model, base = "openai:gpt-4o-mini", "/v1"

    def reset(self, script=None):
        super().reset(script)
        self.queue_limit = 10**9
        """In requests, where OpenAI counts tokens."""

    def routes(self):
        return [
            web.post("/v1/responses", self.live),
            web.post("/v1/files", self._upload),
            web.get("/v1/files/{id}/content", self._content),
            web.delete("/v1/files/{id}", self._delete),
            web.post("/v1/batches", self._create),
            web.get("/v1/batches", self._list),
            web.get("/v1/batches/{id}", self.poll),
            web.post("/v1/batches/{id}/cancel", self.cancel),
        ]

    def read(self, body):
        last = max(index for index, item in enumerate(body["input"]) if item.get("role") == "user")
        turn = sum(item.get("type") == "function_call_output" for item in body["input"][last:])
        return body["input"][last]["content"], turn

    def reply(self, answer, bill, number):
        item = {
            "type": "message",
            "role": "assistant",
            "content": [{"type": "output_text", "text": answer, "annotations": []}],
        }
        if isinstance(answer, Call):
            item = {"type": "function_call", "call_id": f"c{number}", "name": answer.name}
            item["arguments"] = answer.arguments_json
        usage = {"input_tokens": bill.input, "output_tokens": OUTPUT_TOKENS, "total_tokens": bill.input + OUTPUT_TOKENS}
        head = {"id": f"resp_{number}", "object": "response", "created_at": 1.8e9, "model": "gpt-4o-mini"}
        output = [{**item, "id": f"item_{number}", "status": "completed"}]
        return {**head, "status": "completed", "output": output, "usage": usage}

    def error(self, failure):
        return {"error": {"message": failure.message, "type": failure.code, "code": failure.code}}

    def validate(self, job):
        bad = [line for line, body in enumerate(job.requests.values(), 1) if "malformed" in self.read(body)[0]]
        job.errors = [{"code": "invalid_request", "line": line, "message": "A malformed line."} for line in bad]
        if sum(len(each.requests) for each in self.open_jobs) > self.queue_limit:
            job.errors = [{"code": "token_limit_exceeded", "line": None, "message": "Enqueued token limit reached."}]
        job.ending = "failed" if job.errors else None

    def show(self, job):
        shown = {"id": job.id, "object": "batch", "endpoint": "/v1/responses", "completion_window": "24h"}
        shown |= {"created_at": int(job.created_at), "status": job.ending or "in_progress"}
        shown |= {"input_file_id": f"in-{job.id}", "errors": {"data": job.errors}}
        shown["request_counts"] = {"total": 0 if job.errors else len(job.requests), "completed": 0, "failed": 0}
        if job.ending and not job.errors:
            shown |= {"output_file_id": f"out-{job.id}", "error_file_id": f"err-{job.id}"}
        return shown

    def _line(self, request_id, result):
        if isinstance(result, Failure):
            return {"custom_id": request_id, "response": {"status_code": result.status, "body": self.error(result)}}
        if result in (EXPIRED, CANCELLED):
            return {"custom_id": request_id, "error": {"code": f"batch_{result}", "message": "It did not run."}}
        return {"custom_id": request_id, "response": {"status_code": 200, "body": result}}

    async def _upload(self, http):
        self.files[file_id := f"file-{len(self.files)}"] = (await http.post())["file"].file.read()
        return web.json_response({"id": file_id})

    async def _delete(self, http):
        return web.json_response({"id": http.match_info["id"], "deleted": True})

    async def _create(self, http):
        lines = map(json.loads, self.files[(await http.json())["input_file_id"]].splitlines())
        return await self.create({line["custom_id"]: line["body"] for line in lines}, self.show)

    async def _list(self, _):
        return await self.listing("data")

    async def _content(self, http):
        kind, _, job_id = http.match_info["id"].partition("-")
        job = self.jobs[job_id]
        if kind == "in":
            return await self.lines({"custom_id": key, "body": body} for key, body in job.requests.items())
        results = reversed(job.results.items())
        return await self.lines(self._line(*each) for each in results if isinstance(each[1], dict) == (kind == "out"))
