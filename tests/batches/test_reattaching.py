"""The same command again never pays twice, and never passes old answers off as those of a changed request."""

import secrets

import openpyxl
import pytest

from covey import ApiError
from covey.testing import Failure


@pytest.fixture
def rows():
    return [f"{secrets.token_hex(4)} {n}" for n in range(6)]


def again(covey, rows, **options):
    return covey.client.wait_batch(covey.client.submit_batch(rows, reattach=True, **options).id)


def test_a_file_that_was_saved_again_is_the_same_batch(covey, model, rows, tmp_path):
    (tmp_path / "a.csv").write_text("input,n\n" + "".join(f"{row},1\n" for row in rows))
    book = openpyxl.Workbook()
    for row in [("input", "n"), *((row, "1") for row in rows)]:
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    assert again(covey, tmp_path / "a.csv", limit=2).id == again(covey, tmp_path / "a.xlsx").id
    assert len(model.requests) == 6


def test_changed_limits_apply_to_the_rows_that_are_left(covey, model, rows):
    sample = again(covey, rows, limit=2)
    assert again(covey, rows, priority="high").id == sample.id
    priorities = [covey.client.get(row.run_id).priority for row in covey.client.results(sample.id)]
    assert (priorities, len(model.requests)) == (["low"] * 2 + ["high"] * 4, 6)


def test_the_sample_command_does_not_resume_the_whole_batch(covey, rows):
    again(covey, rows)
    with pytest.raises(ApiError, match="has gone on to 6"):
        again(covey, rows, limit=2)


def test_the_same_budget_again_does_not_undo_a_top_up(covey, rows):
    covey.client.set_batch_budget(again(covey, rows, budget_usd=5).id, 9)
    assert [again(covey, rows, budget_usd=usd).budget_usd for usd in (5, 7)] == [9, 7]


def test_after_a_retry_with_a_new_template_only_that_template_reattaches(covey, model, rows):
    batch = again(covey, rows, template="old {input}")
    for _ in range(2):
        covey.client.wait_batch(covey.client.retry_batch(batch.id, ids=["1"], template="new {input}").id)
    assert (again(covey, rows, template="new {input}").id, len(model.requests)) == (batch.id, 7)
    with pytest.raises(ApiError, match="retried with other settings"):
        again(covey, rows, template="old {input}")


def test_a_redo_that_fails_keeps_the_earlier_answer_readable(covey, model, rows):
    batch = again(covey, rows)
    model.script = lambda request: Failure(400)
    covey.client.wait_batch(covey.client.retry_batch(batch.id, ids=["0"], fresh=True).id)
    first, second, *_ = covey.client.results(batch.id)
    assert (first.status, first.output, first.previous_output) == ("failed", None, f"re: {rows[0]}")
    assert second.previous_output is None
