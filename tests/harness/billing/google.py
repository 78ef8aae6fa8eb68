"""The Gemini API's generateContent, resumable uploads and batches. Requests that did not run have no result."""

import json
from datetime import UTC, datetime

from aiohttp import web

from covey.testing import Call, Failure
from tests.harness.billing.provider import OUTPUT_TOKENS, Provider

_STATES = {None: "RUNNING", "completed": "SUCCEEDED", "cancelled": "CANCELLED", "expired": "EXPIRED"}
_CODES = {400: 3, 429: 8, 500: 13, 529: 14}


class Google(Provider):
    model, base = "google:gemini-2.5-flash", ""

    def routes(self):
        return [
            web.post("/v1beta/models/{model}:generateContent", self.live),
            web.post("/upload/v1beta/files", self._begin_upload),
            web.post("/uploads/{id}", self._upload),
            web.delete("/v1beta/files/{id}", self._delete),
            web.get("/v1beta/files/{id}:download", self._download),
            web.post("/v1beta/models/{model}:batchGenerateContent", self._create),
            web.get("/v1beta/batches", self._list),
            web.post("/v1beta/batches/{id}:cancel", self.cancel),
            web.get("/v1beta/batches/{id}", self.poll),
        ]

    def read(self, body):
        asked = [(i, p["text"]) for i, c in enumerate(body["contents"]) for p in c["parts"] if "text" in p]
        index, prompt = asked[-1]
        return prompt, sum(content["role"] == "model" for content in body["contents"][index:])

    def reply(self, answer, bill, number):
        part = {"text": answer}
        if isinstance(answer, Call):
            part = {"functionCall": {"name": answer.name, "args": answer.arguments}}
        return {
            "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
            "usageMetadata": {"promptTokenCount": bill.input, "candidatesTokenCount": OUTPUT_TOKENS},
            "modelVersion": "gemini-2.5-flash",
        }

    def error(self, failure):
        return {"error": {"code": failure.status, "message": failure.message}}

    def show(self, job):
        created = datetime.fromtimestamp(job.created_at, UTC).isoformat()
        about = {"state": f"BATCH_STATE_{_STATES[job.ending]}", "createTime": created}
        if job.ending and self._results(job):
            about["output"] = {"responsesFile": f"files/{job.id}"}
        return {"name": f"batches/{job.id}", "metadata": {**about, "model": "models/gemini-2.5-flash"}}

    def _results(self, job):
        return [
            {"key": key, "response": result}
            if isinstance(result, dict)
            else {"key": key, "error": {"code": _CODES[result.status], "message": result.message}}
            for key, result in job.results.items()
            if isinstance(result, dict | Failure)
        ]

    async def _begin_upload(self, _):
        self.files[file_id := f"in{len(self.files)}"] = b""
        return web.json_response({}, headers={"X-Goog-Upload-URL": f"{self.origin}/uploads/{file_id}"})

    async def _upload(self, http):
        file_id, content = http.match_info["id"], await http.read()
        self.files[file_id] += content
        status = "final" if "finalize" in http.headers["X-Goog-Upload-Command"] else "active"
        return web.json_response({"file": {"name": f"files/{file_id}"}}, headers={"X-Goog-Upload-Status": status})

    async def _delete(self, _):
        return web.json_response({})

    async def _create(self, http):
        name = (await http.json())["batch"]["inputConfig"]["fileName"].removeprefix("files/")
        lines = map(json.loads, self.files[name].splitlines())
        return await self.create({line["key"]: line["request"] for line in lines}, self.show)

    async def _list(self, _):
        return await self.listing("operations")

    async def _download(self, http):
        return await self.lines(self._results(self.jobs[http.match_info["id"]]))
