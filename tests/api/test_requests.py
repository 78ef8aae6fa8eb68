import socket

import httpx2
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from covey.types import RunRequest


def problem_of(response):
    assert response.headers["content-type"] == "application/problem+json", response.text
    assert response.json()["status"] == response.status_code
    return response.status_code, response.json()["code"], response.json()["detail"]


def test_every_route_but_the_probes_needs_the_key(covey):
    paths = covey.http.get("/openapi.json").json()["paths"]
    with httpx2.Client(base_url=covey.url) as stranger:
        for path, methods in paths.items():
            for method in methods:
                for header in (b"", b"Bearer wrong", b"Bearer \xff", f"Basic {covey.api_key}".encode()):
                    response = stranger.request(method, path, headers={"Authorization": header})
                    assert response.status_code == (200 if path in ("/healthz", "/readyz") else 401), path


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"input": ""}, "input"),
        ({"input": 3}, "input"),
        ({"tools": ["os:system"]}, "tools: unknown key"),
        ({"agent": "nope"}, "Choose from: default, reader, strict, dear."),
        ({"agent": "foreign"}, "no agent 'foreign'"),
        ({"model": "nope"}, "model"),
        ({"user": "a\x00b"}, "user"),
        ({"timeout": "soon"}, "timeout"),
        ({"timeout": -1}, "timeout"),
        ({"timeout": True}, "timeout"),
        ({"agent": "strict", "timeout": "11m"}, "limit is 600"),
        ({"max_turns": 51}, "limit is 50"),
        ({"priority": "urgent"}, "priority"),
        ({"queue": "a b"}, "queue"),
        ({"start_at": "2027-01-02T03:04:05"}, "start_at"),
        ({"start_at": "9999-01-01T00:00:00Z"}, "start_at"),
        ({"metadata": {"k": "x" * 70_000}}, "metadata"),
        ({"output_schema": {"type": "nope"}}, "output_schema"),
        ({"output_schema": {"$ref": "other.json"}}, "does not point into the schema"),
    ],
    ids=str,
)
def test_a_bad_field_is_named_and_creates_nothing(covey, fields, named):
    before = covey.client.runs(limit=1).data
    status, _, detail = problem_of(covey.http.post("/v1/runs", json={"input": "go", **fields}))
    assert status == 422
    assert named in detail
    assert [run.id for run in covey.client.runs(limit=1).data] == [run.id for run in before]


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"", 422, "input"),
        (b"\xff\xfe\xfd", 400, "decode"),
        (b"[]", 422, "JSON object"),
        (b'{"input": "go", "timeout": NaN}', 400, "finite"),
        (b'{"input": "go", "timeout": 1e999}', 400, "finite"),
        (b"[" * 1_000_000, 400, "32 levels"),
        (b'{"input": "go", "metadata": ' + b'{"a":' * 40 + b"1" + b"}" * 41, 400, "32 levels"),
    ],
    ids=["empty", "bytes", "list", "nan", "huge number", "very deep", "deep"],
)
def test_a_bad_body_is_refused_with_its_cause(covey, body, status, cause):
    found, _, detail = problem_of(covey.http.post("/v1/runs", content=body))
    assert found == status
    assert cause in detail


def test_a_body_past_the_limit_is_refused_before_it_is_sent_or_as_soon_as_it_shows(covey):
    url = httpx2.URL(covey.url)
    with socket.create_connection((url.host, url.port)) as raw:
        head = f"POST /v1/runs HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {covey.api_key}\r\nContent-Length: 9000000"
        raw.sendall(f"{head}\r\n\r\n".encode())
        assert raw.recv(100).startswith(b"HTTP/1.1 413")
    assert problem_of(covey.http.post("/v1/runs", content=iter([b" " * 2**20] * 9)))[:2] == (413, "body_too_large")


@pytest.mark.parametrize(
    ("path", "status", "named"),
    [
        ("/v1/runs/run_0", 404, "run_0"),
        ("/v1/runs/%00/events", 404, "run"),
        ("/v1/nope", 404, "Not Found"),
        ("/v1/runs/x?wait=61", 422, "wait"),
        ("/v1/runs/x?wait=nan", 422, "wait"),
        ("/v1/runs?status=held", 422, "status"),
        ("/v1/runs?user=%00", 422, "user"),
        ("/v1/runs?cursor=%00", 422, "cursor"),
        ("/v1/runs?limit=0", 422, "limit"),
        ("/v1/costs?from=yesterday", 422, "from"),
        ("/v1/costs?from=2027", 422, "from"),
        ("/v1/runs?since=20270101", 422, "since"),
        ("/v1/costs?group_by=colour", 422, "group_by"),
    ],
)
def test_a_bad_path_or_query_is_a_problem_that_names_it(covey, path, status, named):
    found, _, detail = problem_of(covey.http.get(path))
    assert found == status
    assert named in detail


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["$ref", "$id", "$schema", "type", "items", "pattern"]), inner, max_size=3)
    ),
)


@settings(derandomize=True, database=None, deadline=None, max_examples=200, suppress_health_check=list(HealthCheck))
@given(field=st.sampled_from(list(RunRequest.model_fields)), value=JSON)
def test_no_value_of_any_field_is_a_server_error(covey, field, value):
    body = {"input": "go", "start_at": "2035-01-01T00:00:00Z", field: value}
    response = covey.http.post("/v1/runs", json=body)
    assert response.status_code in (201, 422)
    if response.is_success:
        covey.client.cancel(response.json()["id"])


def test_a_byte_order_mark_is_read_past(covey):
    response = covey.http.post("/v1/runs?wait=30", content='{"input": "é"}'.encode("utf-8-sig"))
    assert (response.status_code, response.json()["input"], response.json()["output"]) == (201, "é", "ok")
