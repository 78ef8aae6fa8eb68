import base64
from decimal import Decimal

import pytest

from covey import ApiError
from covey.testing import Call
from tests.harness.documents import PNG, pdf
from tests.harness.project import fan_out
from tests.harness.providers import anthropic_message, json_server


def upload(covey, content, name="a.pdf"):
    return covey.http.post("/v1/files", files={"file": (name, content)})


def test_attachments_reach_the_model_after_a_park_and_in_a_fork(covey, model, tmp_path):
    (tmp_path / "scan.png").write_bytes(PNG)
    document, image = upload(covey, content := pdf(3)).json(), covey.client.upload(tmp_path / "scan.png")
    assert (document["pages"], document["id"], image.media_type) == (
        3,
        upload(covey, content).json()["id"],
        "image/png",
    )
    model.script = lambda request: fan_out("child") if (request.prompt, request.turn) == ("read", 0) else "ok"
    run = covey.client.run("read", files=[document["id"], image.id])
    assert (run.status, run.files, len(model.requests)) == ("succeeded", [document["id"], image.id], 3)
    for request in model.requests:
        file, picture, _ = request.messages[1]["content"]
        assert file["file"]["file_data"].endswith(base64.b64encode(content).decode())
        assert picture["image_url"]["url"].endswith(base64.b64encode(PNG).decode())
    assert covey.http.get(f"/v1/files/{image.id}/content").content == PNG


def test_a_budget_reserves_for_every_page(covey):
    needed = [
        covey.client.run("x", files=[upload(covey, pdf(pages)).json()["id"]], budget_usd="0.01").waits[0].needed_usd
        for pages in (1, 3)
    ]
    assert needed[1] - needed[0] == 2 * 50_000 * Decimal("3.75") / 10**6


def test_files_that_cannot_be_used_are_named(covey, model):
    for content, words in [(b"plain text", "not a PDF"), (b"%PDF-1.4 cut", "damaged"), (pdf(1, "secret"), "password")]:
        assert words in upload(covey, content).json()["detail"]
    assert upload(covey, PNG + bytes(22 * 2**20)).status_code == 413
    assert covey.http.post("/v1/files", json={}).status_code == 422
    with pytest.raises(ApiError, match="no file 'file_0'"):
        covey.client.submit("x", files=["file_0"])
    file_id = upload(covey, pdf(5)).json()["id"]
    model.script = lambda _: Call("add", {"a": 1, "b": 2})
    run = covey.client.run("x", files=[file_id], max_turns=1)
    covey.client.delete_file(file_id)
    covey.client.retry(run.id)
    assert covey.client.wait(run.id).error.code == "file_missing"


def test_web_search_is_capped_continued_after_a_pause_and_charged(deploy, model):
    def answer(body):
        if "input" in body:
            search = {
                "type": "web_search_call",
                "id": "ws_1",
                "status": "completed",
                "action": {"type": "search", "query": "q"},
            }
            text = {"type": "output_text", "text": "found", "annotations": []}
            said = {"type": "message", "id": "m_1", "role": "assistant", "status": "completed", "content": [text]}
            usage = {"input_tokens": 1000, "output_tokens": 0, "total_tokens": 1000}
            head = {"id": "r_1", "object": "response", "created_at": 1, "model": body["model"], "status": "completed"}
            return 200, {**head, "output": [search, said], "usage": usage}
        if len(body["messages"]) > 1:
            return anthropic_message({"type": "text", "text": "found"})
        search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "q"}}
        result = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
        _, paused = anthropic_message(
            search, result, server_tool_use={"web_search_requests": 2, "web_fetch_requests": 0}
        )
        return 200, {**paused, "stop_reason": "pause_turn"}

    with json_server(answer) as (url, requests):
        aliases = {
            "listed": ("anthropic:claude-sonnet-4-5", ""),
            "declared": ("openai:custom", "price = { input = 1, output = 1, web_search = 0.03 }"),
            "partly": ("openai:custom", "price = { input = 1, output = 1 }"),
            "chat": ("openai-chat:gpt-5-mini", ""),
        }
        config = "".join(
            f'[models.{k}]\nmodel = "{m}"\nbase_url = "{url}"\napi_key = "k"\n{p}\n' for k, (m, p) in aliases.items()
        )
        config += '[agents.default]\nmodel = "listed"\ntools = ["web_search"]\nmax_searches = 2\n'
        config += '[agents.barred]\nmodel = "declared"\ntools = ["web_search"]\nforbidden_tools = ["web_*"]\n'
        deployment = deploy("sqlite", config)
        deployment.start()
        client = deployment.client
        run = client.run("q", budget_usd=5)
        assert (run.output, run.cost_usd) == ("found", Decimal("0.02") + 2 * Decimal("0.008259"))
        assert [(tool["name"], tool["max_uses"]) for tool in requests[0]["tools"]] == [("web_search", 2)]
        run = client.run("q", model="declared", budget_usd=5)
        assert (run.output, run.cost_usd, requests[-1]["max_tool_calls"]) == ("found", Decimal("0.031"), 2)
        assert not client.run("q", model="partly").cost_complete
        with pytest.raises(ApiError, match="with `web_search` in it"):
            client.run("q", model="partly", budget_usd=5)
        assert "Responses API" in client.run("q", model="chat").error.message
        client.run("q", agent="barred")
        assert not requests[-1].get("tools")
