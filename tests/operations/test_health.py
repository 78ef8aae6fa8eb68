import json
import signal

import httpx2

from covey.keys import new_secret_key
from tests.harness import project
from tests.harness.project import steps
from tests.harness.services import Postgres, free_port
from tests.harness.waiting import until


def test_a_worker_is_unready_but_alive_through_whatever_a_restart_would_not_mend(deploy, redis, model, marks):
    with Postgres() as postgres:
        deployment = deploy(postgres=postgres)
        [worker] = deployment.start("--health-port", 0)

        def becomes(word):
            until(lambda: word in httpx2.get(f"{worker.url}/readyz", timeout=10).text, word)
            assert httpx2.get(f"{worker.url}/healthz").status_code == 200

        becomes('"ok"')
        assert httpx2.get(f"{worker.url}/other").status_code == 404
        redis.stop()
        becomes("Redis is not available")
        unready = deployment.command("health", f"{worker.url}/readyz")
        assert (unready.returncode, "answered 503: Redis is not available" in unready.stderr) == (1, True)
        assert "covey_redis_up 0.0" in deployment.http.get("/metrics").text
        redis.start()
        postgres.stop()
        becomes("lease has ended")
        assert [deployment.http.get(path).status_code for path in ("/healthz", "/readyz", "/metrics")] == [
            200,
            503,
            503,
        ]
        postgres.start()
        becomes('"ok"')

        blocked, slow = marks(), marks()
        model.script = steps(blocked.call("block_loop"), slow.call("gated"))
        deployment.client.submit("go")
        becomes("loop is blocked")
        blocked.open_gate()
        until(lambda: slow.pids)
        worker.send_signal(signal.SIGTERM)
        becomes("draining")
        slow.open_gate()
        assert (worker.wait(), "Traceback" in worker.log) == (0, False)
        assert "Cannot reach" in deployment.command("health", f"{worker.url}/healthz").stderr


def test_check_reaches_the_api_the_workers_and_on_request_the_hosts_outside(deploy, model):
    extra = '[mcp.docs]\nurl = "${DOCS}"\n[agents.heavy]\nmodel = "main"\nqueue = "gpu"\n'
    deployment = deploy(config=project.config(model.url) + extra, DOCS=f"{model.url}/mcp")
    deployment.start()
    nowhere = f"http://127.0.0.1:{free_port()}"
    down = {"DOCS": f"{nowhere}/secret-path", "OTEL_EXPORTER_OTLP_ENDPOINT": nowhere}
    checks = [
        deployment.spawn("check", "--outside", "--json"),
        deployment.spawn("check", "--outside", **down),
        deployment.spawn("check", COVEY_URL=nowhere, **down),
        deployment.spawn("check", COVEY_API_KEY=new_secret_key()),
    ]
    assert [check.wait() for check in checks] == [0, 2, 0, 2]
    whole, unreachable, early, refused = (check.log for check in checks)
    origin, found = model.url.removesuffix("/v1"), json.loads(whole)
    expected = {f"model main answers at {origin}", f"mcp docs answers at {origin}", "queue default: 1 worker"}
    assert {*expected, f"the API at {deployment.url}"} <= set(found["checked"])
    assert (found["warnings"], model.requests) == (["queue gpu: 0 workers"], [])
    assert (f"mcp docs at {nowhere} (" in unreachable, f"traces at {nowhere} (" in unreachable) == (True, True)
    assert "secret-path" not in unreachable
    assert f"!!  the API at {nowhere} does not answer" in early
    assert "does not accept COVEY_API_KEY" in refused
