"""One deployment with everything on, and what its collector and its logs received."""

import json
import logging
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from covey.testing import Call, Failure, ScriptedModel
from tests.harness import project
from tests.harness.deployment import Deployment, clean_environment
from tests.harness.project import PROVIDER_KEY, fan_out, steps
from tests.harness.services import Redis, free_port

TRACE, CALLER = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
COLLECTOR_KEY = "collector-key-0123456789"
ERROR = 2
TALKER = """
[agents.talker]
model = "main"
tools = ["tests.operations.test_traces_and_logs:talk"]
"""


def talk(words: str) -> None:
    try:
        int(words)
    except ValueError:
        logging.getLogger("mine").exception('A tool speaks\nof "%s"', PROVIDER_KEY)


class Collector(BaseHTTPRequestHandler):
    def do_POST(self):
        assert (self.path, self.headers["x-key"]) == ("/v1/traces", COLLECTOR_KEY)
        self.server.bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response_only(200)
        self.end_headers()


def values(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}


def spans_in(bodies):
    return [
        SimpleNamespace(
            name=span.name,
            trace=span.trace_id.hex(),
            id=span.span_id.hex(),
            parent=span.parent_span_id.hex(),
            failed=span.status.code == ERROR,
            has=values(group.resource.attributes) | values(span.attributes),
        )
        for body in bodies
        for group in ExportTraceServiceRequest.FromString(body).resource_spans
        for scope in group.scope_spans
        for span in scope.spans
    ]


def script(request):
    return {
        "private root": steps(fan_out("private leaf", "private refusal")),
        "private leaf": steps(Call("environment", {"name": "PROVIDER_KEY", "fail": True})),
        "private refusal": lambda _: Failure(400, f"private echo of {PROVIDER_KEY}"),
        "private talk": steps(Call("talk", {"words": "private words"})),
    }[request.prompt](request)


@pytest.fixture(scope="module")
def seen(postgres, tmp_path_factory):
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Collector) as collector,
        Redis() as redis,
        ScriptedModel(script) as model,
    ):
        collector.bodies = []
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        environment = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.server_port}",
            "OTEL_EXPORTER_OTLP_HEADERS": f"x-key={COLLECTOR_KEY}",
            "COVEY_LOG_FORMAT": "json",
            **project.ENVIRONMENT,
        }
        folder, config = tmp_path_factory.mktemp("observed"), project.config(model.url) + TALKER
        with Deployment(folder, config, postgres.new_database(), redis.url, **environment) as deployment:
            deployment.start(workers=2)
            deployment.url = deployment.url.removesuffix('"}')
            headers = {"traceparent": f"00-{TRACE}-{CALLER}-01", "baggage": "private=baggage"}
            root = deployment.http.post("/v1/runs?wait=60", json={"input": "private root"}, headers=headers).json()
            children = deployment.client.children(root["id"])
            headers = {"traceparent": f"00-{'1' * 32}-{CALLER}-00"}
            unsampled = deployment.http.post("/v1/runs?wait=60", json={"input": "private root"}, headers=headers).json()
            batch = deployment.client.wait_batch(deployment.client.submit_batch(["private root"] * 2).id)
            talker = deployment.client.run("private talk", agent="talker", user="private user")
            for path in ("/connect/private-token", "/v1/runs/private?user=private", "/healthz"):
                deployment.http.get(path, headers={"traceparent": "private nonsense"})
            assert [process.end(signal.SIGTERM) for process in deployment.processes] == [0, 0, 0]
        collector.shutdown()
    lines = [json.loads(line) for line in deployment.logs.splitlines() if line not in ("", "noise", "more noise")]
    return SimpleNamespace(**locals(), spans=spans_in(collector.bodies))


def test_one_trace_goes_from_the_caller_through_api_run_subagent_model_and_tool(seen):
    spans = {span.id: span for span in seen.spans if span.trace == TRACE}

    def path(span):
        return span.name if span.parent == CALLER else f"{path(spans[span.parent])} > {span.name}"

    root = "POST /v1/runs > invoke_agent default"
    child = f"{root} > execute_tool fan_out > invoke_agent default"
    assert {path(span) for span in spans.values()} == {
        "POST /v1/runs",
        root,
        f"{root} > chat openai-chat:main",
        f"{root} > execute_tool fan_out",
        child,
        f"{child} > chat openai-chat:main",
        f"{child} > execute_tool environment",
    }
    assert {span.has["service.name"] for span in spans.values()} == {"covey-api", "covey-worker"}
    assert {span.has.get("covey.run.id") for span in spans.values()} == {
        None,
        seen.root["id"],
        *(child.id for child in seen.children),
    }
    assert sorted((span.name.split()[0], span.has["error.type"]) for span in spans.values() if span.failed) == [
        ("chat", "model_rejected"),
        ("execute_tool", "tool_error"),
        ("invoke_agent", "model_rejected"),
    ]
    total = {
        key: sum(s.has.get(key, 0) for s in spans.values()) for key in ("gen_ai.usage.input_tokens", "covey.cost_usd")
    }
    assert list(total.values()) == [seen.root["usage"]["input_tokens"], pytest.approx(float(seen.root["cost_usd"]))]


def test_each_row_of_a_batch_has_one_trace_of_its_own(seen):
    runs = [span for span in seen.spans if span.has.get("covey.run.batch_id") == seen.batch.id]
    rows = {(span.has.get("covey.run.parent_id", span.has["covey.run.id"]), span.trace) for span in runs}
    assert (len(runs), len(rows), len({trace for _, trace in rows})) == (8, 2, 2)


def test_the_callers_choice_not_to_sample_holds_in_the_workers_and_probes_leave_no_span(seen):
    assert seen.unsampled["status"] == "succeeded"
    assert [span for span in seen.spans if seen.unsampled["id"] in span.has.values() or "health" in span.name] == []


def test_no_prompt_and_no_secret_is_in_a_span_or_a_log(seen):
    for text in (b"".join(seen.collector.bodies).decode("latin-1"), seen.deployment.logs):
        assert seen.root["id"] in text
        assert [
            word for word in ("private", PROVIDER_KEY, COLLECTOR_KEY, seen.deployment.api_key) if word in text
        ] == []


def test_log_lines_name_their_run_and_trace(seen):
    ours = [line for line in seen.lines if line.get("run_id") == seen.root["id"] and "outcome" in line]
    assert sorted((line["outcome"], line["trace_id"], line["tenant"]) for line in ours) == [
        ("succeeded", TRACE, "default"),
        ("waiting", TRACE, "default"),
    ]
    [request] = [line for line in seen.lines if line.get("run_id") == seen.root["id"] and line.get("status") == 201]
    assert (request["message"], request["trace_id"]) == ("POST /v1/runs: 201", TRACE)
    [failure] = [line for line in seen.lines if line.get("run_id") == seen.children[1].id]
    assert (failure["code"], failure["parent_id"]) == ("model_rejected", seen.root["id"])
    [own] = [line for line in seen.lines if line["logger"] == "mine"]
    assert (own["run_id"], own["message"]) == (seen.talker.id, 'A tool speaks\nof "[redacted]"')
    assert own["exception"].endswith("\nValueError")
    assert ("/v1/runs/{run_id}", 404) in [(line.get("route"), line.get("status")) for line in seen.lines]


def test_a_collector_that_is_down_holds_up_no_run_and_no_stop(deploy, model):
    deployment = deploy("sqlite", OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{free_port()}")
    [server] = deployment.start()
    assert deployment.client.run("go").output == "ok"
    server.send_signal(signal.SIGTERM)
    assert server.wait(20) == 0
    refused = deployment.spawn("serve", "--port", 0, OTEL_EXPORTER_OTLP_PROTOCOL="grpc")
    assert (refused.wait(), "only http/protobuf" in refused.log) == (2, True)


def test_until_it_is_configured_tracing_loads_nothing():
    code = "import sys, covey.tracing as t\nwith t.configured('x'), t.span('x', 'CLIENT', {}): print(*sys.modules)"
    assert "opentelemetry" not in subprocess.check_output(
        [sys.executable, "-c", code], env=clean_environment(), text=True
    )
