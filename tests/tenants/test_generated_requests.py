"""Schemathesis makes requests from the OpenAPI document, valid and not, and checks each answer against it.

For a deeper search, set SCHEMATHESIS_SEED, SCHEMATHESIS_EXAMPLES, or SCHEMATHESIS_PHASES=coverage,fuzzing,stateful.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.deployment import clean_environment
from tests.tenants.conftest import Tenant, config, furnish, script, start

OPERATORS = "^/(v1/keys|v1/workers|metrics)"
OPTIONS = {
    "seed": os.environ.get("SCHEMATHESIS_SEED", "8"),
    "max-examples": os.environ.get("SCHEMATHESIS_EXAMPLES", "10"),
    "phases": os.environ.get("SCHEMATHESIS_PHASES", "fuzzing"),
    "checks": "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance",
    "max-redirects": 0,
    "generation-database": "none",
    "suppress-health-check": "all",
}
PLAUSIBLE = {
    "body.agent": ["default", "capped"],
    "body.model": ["spare"],
    "body.queue": ["default"],
    "body.server": ["r"],
    "body.cron": ["0 0 1 1 *", "0 0 30 2 *"],
    "body.timezone": ["UTC", "Asia/Kathmandu"],
    "body.since": ["1h", "0001-01-01"],
    "path.name": ["r"],
}


def schemathesis(service, folder, key, which, known):
    """Mostly with the `known` values, since a made-up id gets no further than a 404."""
    lines = [f'headers = {{ Authorization = "Bearer {key}" }}', "[parameters]", '"query.wait" = 0']
    lines += [f'"{name}" = {{ dictionary = "d{n}", probability = 0.8 }}' for n, name in enumerate(known)]
    lines += [f"[dictionaries.d{n}]\nvalues = {json.dumps(values)}" for n, values in enumerate(known.values())]
    (folder / "schemathesis.toml").write_text("\n".join(lines))
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{service.url}/openapi.json", "--no-shrink"]
    command += [*which, *(f"--{name}={value}" for name, value in OPTIONS.items())]
    done = subprocess.run(command, cwd=folder, env=clean_environment(), capture_output=True, text=True)
    print(done.stdout)
    assert (done.returncode, "Authentication failed" in done.stdout) == (0, False), done.stderr


@pytest.mark.timeout(1500)
def test_no_request_gets_a_server_error_or_an_answer_that_the_document_does_not_describe(
    deploy, model, provider, tmp_path
):
    model.script, service = script, start(deploy(config=config(model.url, provider), COVEY_LEASE_SECONDS="10"))
    tenant = Tenant(service, "generated")  # Unlike the operator, it cannot name a provider for a worker to call.
    known = PLAUSIBLE | {f"path.{name}": [value] for name, value in furnish(tenant, "ana", "generated").items()}
    # A stream of events stays open for as long as its run waits. Deleting comes last, so that the rest has objects.
    others = ["--exclude-path-regex", f"{OPERATORS}|/events$"]
    schemathesis(service, tmp_path, tenant.key.key, [*others, "--exclude-method=DELETE"], known)
    schemathesis(service, tmp_path, tenant.key.key, [*others, "--include-method=DELETE"], known)
    schemathesis(service, tmp_path, service.api_key, ["--include-path-regex", OPERATORS], {})
    assert "Traceback" not in service.logs, service.logs
