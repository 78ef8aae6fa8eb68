"""Every client auth scenario of the official conformance suite, with a whole Covey as the client."""

import json
import re
import shlex
import subprocess
import sys
from typing import NamedTuple

import pytest

from tests.harness.deployment import clean_environment
from tests.harness.services import ROOT
from tests.interop.node import main_of, node

# Two releases of the suite, under their names in package.json.
OLD, NEW = "conformance-2025", "conformance-2026"
REVISION = "2026-07-28"

# The suite can pass these for a client that merely crashed, so the cause is checked too.
REFUSALS = {
    "resource-mismatch": "Metadata is for a different resource",
    "metadata-issuer-mismatch": "has a different issuer",
    "iss-supported-missing": "The callback has no iss parameter",
    "iss-wrong-issuer": "The callback's iss is not",
    "iss-unexpected": "The callback's iss is not",
    "iss-normalized": "The callback's iss is not",
}


class Accepted(NamedTuple):
    reason: str
    checks: set[str]
    logged: str | None
    """Why the run still waits. None if it succeeds all the same."""


TOKEN_EXCHANGE = Accepted(
    "An extension that Covey lacks: exchanging an identity provider's ID token for access.",
    {"complete-flow-token-exchange", "complete-flow-jwt-bearer"},
    "unsupported_grant_type",
)
DPOP = Accepted(
    "An extension that Covey lacks: DPoP. It sends bearer tokens.",
    {"sep-1932-client-token-request-proof", "sep-1932-client-dpop-auth-scheme", "sep-1932-client-fresh-proof"},
    None,
)
ACCEPTED_FAILURES = {
    (OLD, "2025-03-26-oauth-metadata-backcompat"): Accepted(
        "Its metadata names another issuer than the one that it was fetched for, so RFC 8414 forbids using it.",
        {"client-registration", "authorization-request", "token-request"},
        "has a different issuer",
    ),
    (OLD, "basic-cimd"): Accepted(
        "Its provider does not advertise `iss`, so Covey registers instead, unless oauth.trust_without_iss is set.",
        {"cimd-client-id-used"},
        None,
    ),
    (OLD, "cross-app-access-complete-flow"): TOKEN_EXCHANGE,
    (NEW, "enterprise-managed-authorization"): TOKEN_EXCHANGE,
    (NEW, "dpop"): DPOP,
    (NEW, "dpop-nonce"): DPOP._replace(checks=DPOP.checks | {"sep-1932-client-as-nonce", "sep-1932-client-rs-nonce"}),
    (NEW, "wif-jwt-bearer"): Accepted(
        "An extension that Covey lacks: a workload's JWT as the grant.", {"wif-grant-type"}, "unsupported_grant_type"
    ),
}


def listed(suite):
    listing = subprocess.check_output(node(main_of(suite), "list", "--client"), text=True)
    return {(suite, name): revisions for name, revisions in re.findall(r"- auth/(\S+) \[(.*)\]", listing)}


SCENARIOS = listed(OLD) | listed(NEW)
PASSING = [each for each in SCENARIOS if each not in ACCEPTED_FAILURES]


class Verdict(NamedTuple):
    passed: bool
    faulted: set[str]
    """The checks that failed or warned."""
    status: str
    output: str | None
    pages: list[int]
    log: str


@pytest.fixture
def judge(tmp_path):
    def run(suite, scenario, **oauth_keys):
        client = shlex.join([sys.executable, "-m", "tests.interop.conformance_client", str(tmp_path)])
        options = ["--command", client, "--scenario", f"auth/{scenario}", "--timeout", 120_000, "-o", tmp_path]
        if REVISION in SCENARIOS[suite, scenario]:
            options += ["--spec-version", REVISION]
        environment = {**clean_environment(), "OAUTH_KEYS": json.dumps(oauth_keys)}
        code = subprocess.call(node(main_of(suite), "client", *options), cwd=ROOT, env=environment)
        [checks] = [json.loads(path.read_text()) for path in tmp_path.rglob("checks.json")]
        faulted = {check["id"] for check in checks if check["status"] in ("FAILURE", "WARNING")}
        verdict = Verdict(code == 0, faulted, **json.loads((tmp_path / "outcome.json").read_text()))
        assert "Traceback" not in verdict.log
        return verdict

    return run


def test_both_releases_list_their_scenarios():
    assert [sum(suite == each for suite, _ in SCENARIOS) for each in (OLD, NEW)] == [22, 33]


@pytest.mark.parametrize(("suite", "scenario"), PASSING)
def test_covey_passes_the_scenario(judge, suite, scenario):
    verdict = judge(suite, scenario)
    assert (verdict.passed, verdict.faulted) == (True, set())
    if scenario in REFUSALS:
        assert (verdict.status, REFUSALS[scenario] in verdict.log) == ("waiting", True), verdict.log
    elif scenario == "scope-retry-limit":  # No scope is ever enough. Covey sees that after one consent, and stops.
        assert (verdict.status, verdict.pages) == ("failed", [200])
    else:
        assert (verdict.status, verdict.output) == ("succeeded", '["test"]')


@pytest.mark.parametrize(("suite", "scenario"), ACCEPTED_FAILURES)
def test_covey_fails_the_scenario_only_for_the_accepted_reason(judge, suite, scenario):
    accepted, verdict = ACCEPTED_FAILURES[suite, scenario], judge(suite, scenario)
    assert (verdict.passed, verdict.faulted) == (False, accepted.checks), accepted.reason
    if accepted.logged:
        assert (verdict.status, accepted.logged in verdict.log) == ("waiting", True), verdict.log
    else:
        assert verdict.status == "succeeded"


def test_a_metadata_document_is_used_without_iss_once_the_operator_trusts_the_server(judge):
    verdict = judge(OLD, "basic-cimd", trust_without_iss=True)
    assert (verdict.passed, verdict.faulted, verdict.status) == (True, set(), "succeeded")
