import json

from covey.testing import Call, Failure
from tests.harness.project import PROVIDER_KEY, steps
from tests.harness.waiting import until


def test_no_credential_reaches_the_store_the_broker_a_log_the_api_or_a_model(deploy, postgres, redis, model):
    deployment = deploy()
    deployment.start(workers=0)
    names = ["PROVIDER_KEY", "COVEY_API_KEY", "COVEY_SECRET_KEY", "COVEY_DATABASE_URL", "COVEY_REDIS_URL"]
    leaks = [Call("environment", {"name": name, "fail": fail}) for name in names for fail in (False, True)]
    model.script = steps(leaks, Failure(401, f"Incorrect API key provided: {PROVIDER_KEY}"))
    run = deployment.client.submit("private prompt")
    message = until(lambda: redis.client.lindex("covey.default:1", 0)).decode()
    deployment.start_worker()
    assert "Incorrect API key provided: [redacted]" in deployment.client.wait(run.id).error.message
    assert model.requests[0].headers["Authorization"] == f"Bearer {PROVIDER_KEY}"
    redis.restart(empty=False)
    until(lambda: "Redis is not available" in deployment.logs)

    paths = ["agents", "workers", "runs", *(f"runs/{run.id}/{part}" for part in ("messages", "events"))]
    places = {
        "database": postgres.dump(deployment.database_url),
        "broker": message,
        "logs": deployment.logs,
        "api": "".join(deployment.http.get(f"/v1/{path}").text for path in paths),
        "model": json.dumps([request.body for request in model.requests]),
    }
    secrets = [*(deployment.environment[name] for name in names[:3]), "database-password", "redis-password"]
    assert [(place, secret) for place, text in places.items() for secret in secrets if secret in text] == []
    assert [place for place, text in places.items() if "private prompt" in text] == ["database", "api", "model"]
