import asyncio
import csv
import http.client
import io
from concurrent.futures import ThreadPoolExecutor

import openpyxl
import pytest

from covey import ApiError, AsyncClient
from covey.templates import Template
from covey.testing import Failure, Reply
from tests.harness.documents import PNG, pdf
from tests.harness.project import bill

CSV = 'ID;Company Name;Zip\r\n007;Müller {Zip};01234\r\n\r\n008;"=SUM(A1)";00501\r\n'


def upload(covey, content, name="in.csv", **fields):
    return covey.http.post("/v1/batches?wait=60", files={"file": (name, content)}, data=fields)


def table(covey, batch_id):
    text = covey.http.get(f"/v1/batches/{batch_id}/results?format=csv").content.decode("utf-8-sig")
    return list(csv.reader(io.StringIO(text)))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{a}{ A }|{b_c}", "{b c}{b c}|x"),
        ('{{a}} {"k": {"n": {a}} } {} { }', '{a} {"k": {"n": {b c}} } {} { }'),
        ('as {"a": {"b": 1}} {a}', 'as {"a": {"b": 1}} {b c}'),
    ],
)
def test_a_template_only_substitutes(text, expected):
    assert Template(text, ["a", "B  c"]).fill(["{b c}", "x"]) == expected


@pytest.mark.parametrize("field", ["a.__class__", "a!r", "a:>9", "0", "a[0]"])
def test_a_field_is_a_name_and_nothing_else(field):
    with pytest.raises(ApiError, match="no column"):
        Template(f"{{{field}}}", ["a"])


def test_a_spreadsheet_goes_in_and_comes_out_with_its_cells_as_text(covey, model):
    batch = upload(covey, CSV.encode("cp1252"), template="{company name}/{Zip}", max_concurrency="1").json()
    assert (batch["status"], batch["total"], batch["counts"]["succeeded"]) == ("completed", 2, 2)
    assert "it has 'Müller'" in batch["guesses"][0]
    assert batch["cost_usd"] == f"{bill(model):f}".rstrip("0")
    rows = table(covey, batch["id"])
    assert [row[:-1] for row in rows] == [
        ["ID", "Company Name", "Zip", "output", "status", "error"],
        ["007", "Müller {Zip}", "01234", "re: Müller {Zip}/01234", "succeeded", ""],
        ["008", "'=SUM(A1)", "00501", "re: =SUM(A1)/00501", "succeeded", ""],
    ]
    sheet = openpyxl.load_workbook(io.BytesIO(covey.http.get(f"/v1/batches/{batch['id']}/results?format=xlsx").content))
    assert [(cell.value, cell.data_type) for cell in sheet.active[3][:2]] == [("008", "s"), ("=SUM(A1)", "s")]
    first = next(covey.client.results(batch["id"]))
    assert (first.index, first.id, first.row["Zip"]) == (0, "007", "01234")
    assert covey.client.get(first.run_id).batch_id == batch["id"]
    by_batch = {cost.group["batch"]: cost.cost_usd for cost in covey.client.costs(group_by="batch")}
    assert by_batch[batch["id"]] == bill(model)


def test_each_field_of_the_schema_has_a_column_and_failed_rows_stay(covey, model):
    answers = {
        "a": '{"status": "open", "tags": ["x"], "n": -2}',
        "b": Failure(400, "=no"),
        "c": Reply("{}", report_usage=False),
    }
    model.script = lambda request: answers[request.prompt]
    schema = {"type": "object", "properties": {"status": {}, "tags": {}, "n": {}}}
    batch = covey.client.wait_batch(covey.client.submit_batch(list("abc"), output_schema=schema).id)
    header, good, bad, unmeasured = table(covey, batch.id)
    assert header == ["input", "output_status", "tags", "n", "status", "error", "cost_usd"]
    assert good[:6] == ["a", "open", '["x"]', "-2", "succeeded", ""]
    assert (bad[:5], bad[5].split(":")[0], bad[6]) == (["b", "", "", "", "failed"], "model_rejected", "0")
    assert (unmeasured[6], batch.cost_complete) == ("unknown", False)
    assert [row.id for row in covey.client.results(batch.id, "failed")] == ["1"]


MANY = "id,a\n" + "".join(f"{n},x\n" for n in range(4500))


@pytest.mark.parametrize(
    ("content", "fields", "code", "words"),
    [
        (CSV, {"template": "{Nmae}"}, "unknown_column", "'Nmae'. The columns are: 'ID', 'Company Name', 'Zip'"),
        (CSV, {"template": "{Zip}", "id_column": "key"}, "unknown_column", "'key'"),
        (CSV, {"template": "Research Company"}, "invalid_request", "no field"),
        (CSV, {}, "invalid_request", "{Company Name}"),
        (CSV, {"template": "{Zip}", "limit": "0"}, "invalid_request", "limit"),
        (CSV, {"template": "{Zip}", "budgte": "1"}, "invalid_request", "budgte: unknown key"),
        (CSV, {"template": "{Zip}", "model": "unpriced", "budget_usd": "1"}, "unpriced_model", "price"),
        (MANY + "17,y\n", {"template": "{a}"}, "duplicate_id", "Row 4502 has the id '17', as row 19 has"),
        ("id,a\n1,x\n1,y\n", {"template": "{a}"}, "duplicate_id", "Row 3 has the id '1', as row 2 has"),
        (MANY + "a,b,c\n", {"template": "{a}"}, "invalid_file", "4502"),
        ("id,a\n1,x\n,y\n", {"template": "{a}"}, "invalid_id", "Row 3"),
        ("id,a\n1,x\n2,\n", {"template": "{a}"}, "invalid_file", "Row 3 has nothing in 'a'"),
        ("id,a\n1,x\n2,\n", {"template": "Research {a}"}, "invalid_file", "Row 3 has nothing in 'a'"),
        ("id,a\n", {"template": "{a}"}, "invalid_file", "no rows"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_by_its_cause_and_creates_nothing(covey, model, content, fields, code, words):
    before = covey.client.batches(limit=1).data
    problem = upload(covey, content.encode(), **fields).json()
    assert (problem["status"], problem["code"]) == (422, code)
    assert words in problem["detail"]
    assert (covey.client.batches(limit=1).data, model.requests) == (before, [])


def test_inputs_are_strings_or_objects_and_keep_awkward_text(covey):
    inputs = [{"id": 7, "input": " a\x00b {x} "}, {"id": "k", "input": "c"}]
    batch = covey.http.post("/v1/batches?wait=60", json={"inputs": inputs}).json()
    assert [(row.id, row.output) for row in covey.client.results(batch["id"])] == [
        ("7", "re:  a\x00b {x} "),
        ("k", "re: c"),
    ]
    for bad in ([], [1], [{"id": "a"}], [{"input": "a", "extra": 1}], [{"input": "a", "id": []}], [""]):
        assert covey.http.post("/v1/batches", json={"inputs": bad}).status_code == 422


def test_a_guessed_encoding_is_shown_before_anything_starts(running, model, tmp_path):
    client, shown = running("sqlite").client, []
    (path := tmp_path / "in.csv").write_bytes("input\nKöln\n".encode("cp1252"))
    before = client.batches(limit=1).data
    batch = client.submit_batch(path, confirm=lambda guess: shown.append((guess, client.batches(limit=1).data)))
    [(guess, meanwhile)] = shown
    assert ("it has 'Köln'" in guess, meanwhile) == (True, before)
    assert [row.output for row in client.results(client.wait_batch(batch.id).id)] == ["re: Köln"]
    client.wait_batch(client.submit_batch(path, encoding="cp1252", confirm=pytest.fail).id)


@pytest.mark.parametrize("empty", ["", {"a": None, "b": " "}])
def test_an_empty_row_in_memory_does_not_shift_the_results_after_it(running, empty):
    with pytest.raises(ApiError, match="index 1 is empty"):
        running("sqlite").client.submit_batch(iter(["a", empty, "c"]))


def test_the_async_client_sends_dicts_and_streams_results(covey, tmp_path):
    async def story():
        async with AsyncClient(covey.url, covey.api_key) as client:
            batch = await client.submit_batch(({"n": n} for n in range(30)), template="n={n}", budget_usd=9.5)
            assert (await client.wait_batch(batch.id)).budget_usd == 9.5
            await client.export(batch.id, tmp_path / "out.jsonl")
            return [row.output async for row in client.results(batch.id)]

    assert asyncio.run(story()) == [f"re: n={n}" for n in range(30)]
    assert [len(path.read_text().splitlines()) for path in tmp_path.iterdir()] == [30]


def test_a_folder_gives_text_as_cells_and_attaches_documents(covey, model, tmp_path):
    for name, content in {"10.txt": b"ten", "2.txt": b"two", "a.pdf": pdf(2), "b.png": PNG, ".env": b"secret"}.items():
        (tmp_path / name).write_bytes(content)
    batch = covey.client.wait_batch(covey.client.submit_batch(tmp_path, template="{file}:{text}").id)
    results = [(row.id, row.output) for row in covey.client.results(batch.id)]
    assert results == [
        ("2.txt", "re: 2.txt:two"),
        ("10.txt", "re: 10.txt:ten"),
        ("a.pdf", "re: a.pdf:"),
        ("b.png", "re: b.png:"),
    ]
    sent = {
        r.prompt: [part["type"] for part in r.messages[-1]["content"]] for r in model.requests if r.prompt[-1] == ":"
    }
    assert sent == {"a.pdf:": ["file", "text"], "b.png:": ["image_url", "text"]}
    assert covey.client.submit_batch(tmp_path, template="{file}:{text}", reattach=True).id == batch.id


@pytest.mark.parametrize("options", [{"idempotency_key": "once"}, {"reattach": True}], ids=["key", "reattach"])
def test_equal_requests_at_once_make_one_batch(covey, model, options):
    rows = [f"{options} {n}" for n in range(5)]
    with ThreadPoolExecutor(6) as pool:
        [batch_id] = set(pool.map(lambda _: covey.client.submit_batch(rows, **options).id, range(6)))
    assert (covey.client.wait_batch(batch_id).status, len(model.requests)) == ("completed", 5)
    if "idempotency_key" in options:
        with pytest.raises(ApiError, match="different request"):
            covey.client.submit_batch(rows[1:], **options)


def test_a_link_in_a_folder_sends_nothing(covey, tmp_path):
    (tmp_path / "secret").write_text("key")
    (folder := tmp_path / "documents").mkdir()
    (folder / "a.txt").symlink_to(tmp_path / "secret")
    with pytest.raises(ApiError, match="symbolic link"):
        covey.client.submit_batch(folder)


def test_an_upload_past_the_limit_is_refused_before_it_is_read(covey):
    connection = http.client.HTTPConnection(covey.url.removeprefix("http://"))
    headers = {"Content-Type": "multipart/form-data; boundary=x", "Content-Length": str(2**31)}
    connection.request("POST", "/v1/batches", headers={**headers, "Authorization": f"Bearer {covey.api_key}"})
    assert connection.getresponse().status == 413
    connection.close()
