"""The initial schema."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def _where(condition: str) -> dict[str, Any]:
    return {"postgresql_where": sa.text(condition), "sqlite_where": sa.text(condition)}


def upgrade() -> None:
    op.create_table(
        "api_keys",
        sa.Column("id", KEY, nullable=False),
        sa.Column("hash", KEY, nullable=False),
        sa.Column("hint", sa.Text(), nullable=False),
        sa.Column("tenant", KEY, nullable=False),
        sa.Column("scope", KEY, nullable=False),
        sa.Column("name", sa.Text(), nullable=True),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("last_used_at", sa.Double(), nullable=True),
        sa.Column("revoked_at", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("api_keys_by_hash", "api_keys", ["hash"], unique=True)
    op.create_table(
        "authorizations",
        sa.Column("connection", KEY, nullable=False),
        sa.Column("generation", sa.Integer(), nullable=False),
        sa.Column("flows", sa.Text(), nullable=False),
        sa.Column("asks", sa.Integer(), nullable=False),
        sa.Column("since", sa.Double(), nullable=False),
        sa.Column("check_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("connection"),
    )
    op.create_index("authorizations_due", "authorizations", ["check_at"], unique=False)
    op.create_table(
        "batch_rows",
        sa.Column("batch_id", KEY, nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("label", KEY, nullable=True),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("cells", sa.Text(), nullable=False),
        sa.Column("file_id", KEY, nullable=True),
        sa.Column("run_id", KEY, nullable=True),
        sa.Column("plan", KEY, nullable=True),
        sa.Column("to_do", KEY, nullable=True),
        sa.PrimaryKeyConstraint("batch_id", "position"),
    )
    op.create_index(
        "batch_rows_by_label", "batch_rows", ["batch_id", "label"], unique=True, **_where("label IS NOT NULL")
    )
    op.create_index(
        "batch_rows_to_do", "batch_rows", ["batch_id", "position"], unique=False, **_where("to_do IS NOT NULL")
    )
    op.create_index(
        "batch_rows_to_redo",
        "batch_rows",
        ["batch_id"],
        unique=False,
        **_where("to_do IS NOT NULL AND run_id IS NOT NULL"),
    )
    op.create_table(
        "batched_calls",
        sa.Column("id", KEY, nullable=False),
        sa.Column("run_id", KEY, nullable=False),
        sa.Column("epoch", sa.Integer(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("bound", sa.BigInteger(), nullable=False),
        sa.Column("budgets", sa.Text(), nullable=False),
        sa.Column("lane", KEY, nullable=False),
        sa.Column("model", KEY, nullable=False),
        sa.Column("client", sa.Text(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("give_up_at", sa.Double(), nullable=True),
        sa.Column("not_before", sa.Double(), nullable=False),
        sa.Column("most", sa.Integer(), nullable=False),
        sa.Column("job_id", KEY, nullable=True),
        sa.Column("result", sa.Text(), nullable=True),
        sa.Column("body", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("batched_calls_answered", "batched_calls", ["run_id"], unique=False, **_where("result IS NOT NULL"))
    op.create_index("batched_calls_by_job", "batched_calls", ["job_id", "id"], unique=False)
    op.create_index(
        "batched_calls_unsent",
        "batched_calls",
        ["lane", "id"],
        unique=False,
        postgresql_where=sa.text("(job_id IS NULL AND result IS NULL) AND lane IS NOT NULL"),
        sqlite_where=sa.text("job_id IS NULL AND result IS NULL"),
    )
    op.create_table(
        "batches",
        sa.Column("id", KEY, nullable=False),
        sa.Column("tenant", KEY, nullable=False),
        sa.Column("user_id", KEY, nullable=True),
        sa.Column("name", sa.Text(), nullable=True),
        sa.Column("idempotency_key", KEY, nullable=True),
        sa.Column("request_digest", sa.Text(), nullable=True),
        sa.Column("fingerprint", KEY, nullable=True),
        sa.Column("later_fingerprint", KEY, nullable=True),
        sa.Column("content", KEY, nullable=False),
        sa.Column("asked_cap", sa.BigInteger(), nullable=True),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("plan", KEY, nullable=False),
        sa.Column("budget_id", KEY, nullable=True),
        sa.Column("phase", KEY, nullable=False),
        sa.Column("pause_code", sa.Text(), nullable=True),
        sa.Column("pause_message", sa.Text(), nullable=True),
        sa.Column("finished_at", sa.Double(), nullable=True),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("total", sa.Integer(), nullable=False),
        sa.Column("width", sa.Integer(), nullable=False),
        sa.Column("next_row", sa.Integer(), nullable=False),
        sa.Column("active", sa.Integer(), nullable=False),
        sa.Column("succeeded", sa.Integer(), nullable=False),
        sa.Column("failed", sa.Integer(), nullable=False),
        sa.Column("timed_out", sa.Integer(), nullable=False),
        sa.Column("cancelled", sa.Integer(), nullable=False),
        sa.Column("failures", sa.Integer(), nullable=False),
        sa.Column("outages", sa.Integer(), nullable=False),
        sa.Column("ended", sa.Integer(), nullable=False),
        sa.Column("row_seconds", sa.Double(), nullable=False),
        sa.Column("old_mark", sa.Integer(), nullable=False),
        sa.Column("old_mark_at", sa.Double(), nullable=False),
        sa.Column("new_mark", sa.Integer(), nullable=False),
        sa.Column("new_mark_at", sa.Double(), nullable=False),
        sa.Column("cost", sa.BigInteger(), nullable=False),
        sa.Column("model_calls", sa.BigInteger(), nullable=False),
        sa.Column("unknown_costs", sa.Integer(), nullable=False),
        sa.Column("input_tokens", sa.BigInteger(), nullable=False),
        sa.Column("output_tokens", sa.BigInteger(), nullable=False),
        sa.Column("cache_read_tokens", sa.BigInteger(), nullable=False),
        sa.Column("cache_write_tokens", sa.BigInteger(), nullable=False),
        sa.CheckConstraint(
            "active >= 0 AND active + succeeded + failed + timed_out + cancelled <= total", name="batches_counts"
        ),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(
        "batches_by_age", "batches", ["tenant", "finished_at"], unique=False, **_where("finished_at IS NOT NULL")
    )
    op.create_index(
        "batches_by_content", "batches", ["tenant", "fingerprint"], unique=True, **_where("fingerprint IS NOT NULL")
    )
    op.create_index(
        "batches_by_key", "batches", ["tenant", "idempotency_key"], unique=True, **_where("idempotency_key IS NOT NULL")
    )
    op.create_index(
        "batches_by_later",
        "batches",
        ["tenant", "later_fingerprint"],
        unique=False,
        **_where("later_fingerprint IS NOT NULL"),
    )
    op.create_index("batches_by_tenant", "batches", ["tenant", "id"], unique=False)
    op.create_index("batches_open", "batches", ["id"], unique=False, **_where("finished_at IS NULL"))
    op.create_table(
        "budgets",
        sa.Column("id", KEY, nullable=False),
        sa.Column("tenant", KEY, nullable=False),
        sa.Column("cap", sa.BigInteger(), nullable=True),
        sa.Column("used", sa.BigInteger(), nullable=False),
        sa.Column("contended", sa.Boolean(), nullable=False),
        sa.Column("needed", sa.BigInteger(), nullable=True),
        sa.Column("audits", sa.Integer(), nullable=False),
        sa.Column("name", KEY, nullable=True),
        sa.Column("user_id", KEY, nullable=True),
        sa.Column("starts_at", sa.Double(), nullable=True),
        sa.Column("ends_at", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(
        "budgets_awaited", "budgets", ["needed"], unique=False, **_where("needed IS NOT NULL AND ends_at IS NOT NULL")
    )
    op.create_index("budgets_by_end", "budgets", ["ends_at"], unique=False, **_where("ends_at IS NOT NULL"))
    op.create_index("budgets_contended", "budgets", ["id"], unique=False, **_where("contended IS TRUE"))
    op.create_index(
        "budgets_of_periods", "budgets", ["tenant", "ends_at"], unique=False, **_where("ends_at IS NOT NULL")
    )
    op.create_table(
        "connections",
        sa.Column("id", KEY, nullable=False),
        sa.Column("family", KEY, nullable=False),
        sa.Column("account", KEY, nullable=False),
        sa.Column("tenant", KEY, nullable=False),
        sa.Column("user_id", KEY, nullable=False),
        sa.Column("server", KEY, nullable=False),
        sa.Column("generation", sa.Integer(), nullable=False),
        sa.Column("woken", sa.Integer(), nullable=False),
        sa.Column("connected_at", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("connections_by_family", "connections", ["family"], unique=False)
    op.create_index("connections_by_user", "connections", ["tenant", "user_id"], unique=False)
    op.create_index("connections_waking", "connections", ["id"], unique=False, **_where("woken < generation"))
    op.create_table(
        "counters",
        sa.Column("series", KEY, nullable=False),
        sa.Column("total", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("series"),
    )
    op.create_table(
        "definitions",
        sa.Column("digest", KEY, nullable=False),
        sa.Column("body", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("digest"),
    )
    op.create_table(
        "deliveries",
        sa.Column("id", KEY, nullable=False),
        sa.Column("webhook", KEY, nullable=False),
        sa.Column("tenant", KEY, nullable=False),
        sa.Column("user_id", KEY, nullable=True),
        sa.Column("type", KEY, nullable=False),
        sa.Column("data", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("status", KEY, nullable=False),
        sa.Column("due_at", sa.Double(), nullable=True),
        sa.Column("claims", sa.Integer(), nullable=False),
        sa.Column("failures", sa.Integer(), nullable=False),
        sa.Column("attempts", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("deliveries_by_age", "deliveries", ["created_at"], unique=False)
    op.create_index("deliveries_by_tenant", "deliveries", ["tenant", "id"], unique=False)
    op.create_index("deliveries_due", "deliveries", ["webhook", "due_at"], unique=False, **_where("due_at IS NOT NULL"))
    op.create_table(
        "files",
        sa.Column("id", KEY, nullable=False),
        sa.Column("tenant", KEY, nullable=False),
        sa.Column("user_id", KEY, nullable=True),
        sa.Column("batch_id", KEY, nullable=True),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("media_type", sa.Text(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("pages", sa.Integer(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("files_by_batch", "files", ["batch_id"], unique=False, **_where("batch_id IS NOT NULL"))
    op.create_index("files_by_tenant", "files", ["tenant", "id"], unique=False)
    op.create_table(
        "firings",
        sa.Column("schedule_id", KEY, nullable=False),
        sa.Column("scheduled_at", sa.Double(), nullable=False),
        sa.Column("trigger", KEY, nullable=False),
        sa.Column("status", KEY, nullable=False),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("run_id", KEY, nullable=True),
        sa.PrimaryKeyConstraint("schedule_id", "scheduled_at"),
    )
    op.create_index(
        "firings_by_age",
        "firings",
        ["scheduled_at"],
        unique=False,
        **_where("status != 'queued' AND status != 'started'"),
    )
    op.create_index(
        "firings_queued", "firings", ["schedule_id", "scheduled_at"], unique=False, **_where("status = 'queued'")
    )
    op.create_table(
        "inherited_turns",
        sa.Column("session_id", KEY, nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("turn", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("session_id", "position"),
    )
    op.create_table(
        "journal",
        sa.Column("run_id", KEY, nullable=False),
        sa.Column("seq", sa.Integer(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("data", sa.Text(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("run_id", "seq"),
    )
    op.create_table(
        "ledger",
        sa.Column("run_id", KEY, nullable=False),
        sa.Column("epoch", sa.Integer(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("tenant", KEY, nullable=False),
        sa.Column("user_id", KEY, nullable=True),
        sa.Column("agent", KEY, nullable=False),
        sa.Column("model", KEY, nullable=True),
        sa.Column("batch_id", KEY, nullable=True),
        sa.Column("schedule_id", KEY, nullable=True),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("status", KEY, nullable=False),
        sa.Column("cost", sa.BigInteger(), nullable=True),
        sa.Column("saved_by_batching", sa.BigInteger(), nullable=False),
        sa.Column("saved_by_caching", sa.BigInteger(), nullable=False),
        sa.Column("bound", sa.BigInteger(), nullable=False),
        sa.Column("budgets", sa.Text(), nullable=True),
        sa.Column("input_tokens", sa.BigInteger(), nullable=False),
        sa.Column("output_tokens", sa.BigInteger(), nullable=False),
        sa.Column("cache_read_tokens", sa.BigInteger(), nullable=False),
        sa.Column("cache_write_tokens", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("run_id", "epoch", "number"),
    )
    op.create_index(
        "ledger_by_schedule", "ledger", ["schedule_id", "at"], unique=False, **_where("schedule_id IS NOT NULL")
    )
    op.create_index("ledger_by_time", "ledger", ["tenant", "at"], unique=False)
    op.create_index(
        "ledger_reserved", "ledger", ["run_id"], unique=False, **_where("status = 'open' AND budgets IS NOT NULL")
    )
    op.create_table(
        "notices",
        sa.Column("key", KEY, nullable=False),
        sa.Column("until", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_index("notices_by_end", "notices", ["until"], unique=False)
    op.create_table(
        "outputs",
        sa.Column("call_id", KEY, nullable=False),
        sa.Column("run_id", KEY, nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("call_id"),
    )
    op.create_index("outputs_by_run", "outputs", ["run_id"], unique=False)
    op.create_table(
        "private_definitions",
        sa.Column("digest", KEY, nullable=False),
        sa.Column("job_id", KEY, nullable=False),
        sa.Column("base", KEY, nullable=True),
        sa.Column("body", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("digest", "job_id"),
    )
    op.create_index("private_definitions_by_job", "private_definitions", ["job_id"], unique=False)
    op.create_table(
        "provider_batches",
        sa.Column("id", KEY, nullable=False),
        sa.Column("model", KEY, nullable=False),
        sa.Column("client", sa.Text(), nullable=False),
        sa.Column("count", sa.Integer(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("provider_id", KEY, nullable=True),
        sa.Column("handle", sa.Text(), nullable=True),
        sa.Column("lost_at", sa.Double(), nullable=True),
        sa.Column("cancelled", sa.Boolean(), nullable=False),
        sa.Column("owner", KEY, nullable=True),
        sa.Column("due_at", sa.Double(), nullable=True),
        sa.Column("poll_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("provider_batches_due", "provider_batches", ["due_at", "created_at"], unique=False)
    op.create_table(
        "rollup_endings",
        sa.Column("tenant", KEY, nullable=False),
        sa.Column("step", sa.Integer(), nullable=False),
        sa.Column("start", sa.BigInteger(), nullable=False),
        sa.Column("status", KEY, nullable=False),
        sa.Column("runs", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("tenant", "step", "start", "status"),
    )
    op.create_table(
        "rollup_marks",
        sa.Column("name", KEY, nullable=False),
        sa.Column("until", sa.Double(), nullable=False),
        sa.Column("held_until", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "rollup_spend",
        sa.Column("tenant", KEY, nullable=False),
        sa.Column("cut", KEY, nullable=False),
        sa.Column("start", sa.BigInteger(), nullable=False),
        sa.Column("user_id", KEY, nullable=False),
        sa.Column("agent", KEY, nullable=False),
        sa.Column("model", KEY, nullable=False),
        sa.Column("batch_id", KEY, nullable=False),
        sa.Column("schedule_id", KEY, nullable=False),
        sa.Column("model_calls", sa.BigInteger(), nullable=False),
        sa.Column("unknown_costs", sa.BigInteger(), nullable=False),
        sa.Column("cost", sa.BigInteger(), nullable=False),
        sa.Column("counted", sa.BigInteger(), nullable=False),
        sa.Column("saved_by_batching", sa.BigInteger(), nullable=False),
        sa.Column("saved_by_caching", sa.BigInteger(), nullable=False),
        sa.Column("input_tokens", sa.BigInteger(), nullable=False),
        sa.Column("output_tokens", sa.BigInteger(), nullable=False),
        sa.Column("cache_read_tokens", sa.BigInteger(), nullable=False),
        sa.Column("cache_write_tokens", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("tenant", "cut", "start", "user_id", "agent", "model", "batch_id", "schedule_id"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "rollup_stragglers",
        sa.Column("run_id", KEY, nullable=False),
        sa.Column("epoch", sa.Integer(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("tenant", KEY, nullable=False),
        sa.PrimaryKeyConstraint("run_id", "epoch", "number"),
    )
    op.create_index("rollup_stragglers_by_tenant", "rollup_stragglers", ["tenant"], unique=False)
    op.create_table(
        "run_groups",
        sa.Column("id", KEY, nullable=False),
        sa.Column("parent_id", KEY, nullable=False),
        sa.Column("total", sa.Integer(), nullable=False),
        sa.Column("finished", sa.Integer(), nullable=False),
        sa.Column("width", sa.Integer(), nullable=False),
        sa.Column("active", sa.Integer(), nullable=False),
        sa.Column("round", sa.Integer(), nullable=False),
        sa.CheckConstraint("finished <= total AND active BETWEEN 0 AND width", name="run_groups_counts"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("run_groups_by_parent", "run_groups", ["parent_id"], unique=False)
    op.create_table(
        "runs",
        sa.Column("id", KEY, nullable=False),
        sa.Column("tenant", KEY, nullable=False),
        sa.Column("user_id", KEY, nullable=True),
        sa.Column("agent", KEY, nullable=False),
        sa.Column("definition", KEY, nullable=False),
        sa.Column("input", sa.Text(), nullable=False),
        sa.Column("files", sa.Text(), nullable=True),
        sa.Column("meta", sa.Text(), nullable=False),
        sa.Column("trace", sa.Text(), nullable=True),
        sa.Column("stream", sa.Boolean(), nullable=False),
        sa.Column("queue", KEY, nullable=False),
        sa.Column("priority", KEY, nullable=False),
        sa.Column("timeout", sa.Double(), nullable=True),
        sa.Column("finish_by", sa.Double(), nullable=True),
        sa.Column("budget", sa.BigInteger(), nullable=True),
        sa.Column("budgets", sa.Text(), nullable=True),
        sa.Column("idempotency_key", KEY, nullable=True),
        sa.Column("request_digest", sa.Text(), nullable=True),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("path", KEY, nullable=False),
        sa.Column("parent_id", KEY, nullable=True),
        sa.Column("group_id", KEY, nullable=True),
        sa.Column("fork_turn", sa.Integer(), nullable=True),
        sa.Column("batch_id", KEY, nullable=True),
        sa.Column("batch_row", sa.Integer(), nullable=True),
        sa.Column("session_id", KEY, nullable=True),
        sa.Column("schedule_id", KEY, nullable=True),
        sa.Column("session_position", sa.Integer(), nullable=True),
        sa.Column("scheduled_at", sa.Double(), nullable=True),
        sa.Column("status", KEY, nullable=False),
        sa.Column("epoch", sa.Integer(), nullable=False),
        sa.Column("owner", KEY, nullable=True),
        sa.Column("seq", sa.Integer(), nullable=False),
        sa.Column("queued_at", sa.Double(), nullable=True),
        sa.Column("published_at", sa.Double(), nullable=True),
        sa.Column("lane", KEY, nullable=True),
        sa.Column("started_at", sa.Double(), nullable=True),
        sa.Column("finished_at", sa.Double(), nullable=True),
        sa.Column("deadline", sa.Double(), nullable=True),
        sa.Column("time_left", sa.Double(), nullable=True),
        sa.Column("crashes", sa.Integer(), nullable=False),
        sa.Column("retries", sa.Integer(), nullable=False),
        sa.Column("open_waits", sa.Integer(), nullable=False),
        sa.Column("children", sa.Integer(), nullable=False),
        sa.Column("tree_size", sa.Integer(), nullable=False),
        sa.Column("output", sa.Text(), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("cost", sa.BigInteger(), nullable=False),
        sa.Column("model_calls", sa.Integer(), nullable=False),
        sa.Column("open_calls", sa.Integer(), nullable=False),
        sa.Column("unknown_costs", sa.Integer(), nullable=False),
        sa.Column("input_tokens", sa.BigInteger(), nullable=False),
        sa.Column("output_tokens", sa.BigInteger(), nullable=False),
        sa.Column("cache_read_tokens", sa.BigInteger(), nullable=False),
        sa.Column("cache_write_tokens", sa.BigInteger(), nullable=False),
        sa.CheckConstraint(
            "(status = 'running') = (owner IS NOT NULL) AND (status = 'queued') = (queued_at IS NOT NULL)",
            name="runs_state",
        ),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(
        "runs_by_age",
        "runs",
        ["tenant", "finished_at"],
        unique=False,
        **_where("finished_at IS NOT NULL AND parent_id IS NULL AND session_id IS NULL AND batch_id IS NULL"),
    )
    op.create_index("runs_by_agent", "runs", ["tenant", "agent", "id"], unique=False, **_where("parent_id IS NULL"))
    op.create_index("runs_by_end", "runs", ["finished_at"], unique=False, **_where("finished_at IS NOT NULL"))
    op.create_index(
        "runs_by_key", "runs", ["tenant", "idempotency_key"], unique=True, **_where("idempotency_key IS NOT NULL")
    )
    op.create_index("runs_by_parent", "runs", ["parent_id", "id"], unique=False, **_where("parent_id IS NOT NULL"))
    op.create_index("runs_by_path", "runs", ["path"], unique=False, **_where("parent_id IS NOT NULL"))
    op.create_index("runs_by_row", "runs", ["batch_id", "batch_row"], unique=False, **_where("batch_id IS NOT NULL"))
    op.create_index(
        "runs_by_schedule", "runs", ["schedule_id", "id"], unique=False, **_where("schedule_id IS NOT NULL")
    )
    op.create_index(
        "runs_by_session", "runs", ["session_id", "session_position"], unique=False, **_where("session_id IS NOT NULL")
    )
    op.create_index("runs_by_tenant", "runs", ["tenant", "id"], unique=False)
    op.create_index("runs_by_user", "runs", ["tenant", "user_id", "id"], unique=False, **_where("user_id IS NOT NULL"))
    op.create_index(
        "runs_due", "runs", ["deadline"], unique=False, **_where("deadline IS NOT NULL AND finished_at IS NULL")
    )
    op.create_index(
        "runs_failed_rows",
        "runs",
        ["batch_id", "batch_row"],
        unique=False,
        **_where("batch_id IS NOT NULL AND error IS NOT NULL"),
    )
    op.create_index(
        "runs_fired", "runs", ["schedule_id"], unique=False, **_where("schedule_id IS NOT NULL AND finished_at IS NULL")
    )
    op.create_index("runs_held", "runs", ["group_id", "id"], unique=False, **_where("status = 'held'"))
    op.create_index(
        "runs_held_back",
        "runs",
        ["queue", "tenant", "priority", "queued_at", "id"],
        unique=False,
        **_where("queued_at IS NOT NULL AND published_at IS NULL"),
    )
    op.create_index(
        "runs_in_line",
        "runs",
        ["session_id", "session_position"],
        unique=False,
        **_where("session_position IS NOT NULL AND finished_at IS NULL"),
    )
    op.create_index(
        "runs_in_window", "runs", ["batch_id"], unique=False, **_where("batch_id IS NOT NULL AND finished_at IS NULL")
    )
    op.create_index(
        "runs_outside_batches",
        "runs",
        ["tenant", "id"],
        unique=False,
        **_where("parent_id IS NULL AND batch_id IS NULL"),
    )
    op.create_index(
        "runs_published", "runs", ["queue", "lane", "published_at"], unique=False, **_where("published_at IS NOT NULL")
    )
    op.create_index("runs_running", "runs", ["owner"], unique=False, **_where("owner IS NOT NULL"))
    op.create_index(
        "runs_unanswered",
        "runs",
        ["tenant", "id"],
        unique=False,
        **_where("error IS NOT NULL AND parent_id IS NULL AND batch_id IS NULL"),
    )
    op.create_index(
        "runs_under_way",
        "runs",
        ["tenant", "status", "id"],
        unique=False,
        postgresql_where=sa.text(
            "(status = 'held' OR status = 'queued' OR status = 'running' OR status = 'waiting') AND tenant IS NOT NULL"
        ),
        sqlite_where=sa.text("status = 'held' OR status = 'queued' OR status = 'running' OR status = 'waiting'"),
    )
    op.create_index(
        "runs_unsuccessful",
        "runs",
        ["tenant", "status", "id"],
        unique=False,
        postgresql_where=sa.text(
            "(status = 'failed' OR status = 'timed_out' OR status = 'cancelled') AND tenant IS NOT NULL"
        ),
        sqlite_where=sa.text("status = 'failed' OR status = 'timed_out' OR status = 'cancelled'"),
    )
    op.create_table(
        "schedules",
        sa.Column("id", KEY, nullable=False),
        sa.Column("tenant", KEY, nullable=False),
        sa.Column("name", KEY, nullable=False),
        sa.Column("user_id", KEY, nullable=True),
        sa.Column("spec", sa.Text(), nullable=False),
        sa.Column("in_config", sa.Boolean(), nullable=False),
        sa.Column("by_operator", sa.Boolean(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("paused", sa.Boolean(), nullable=False),
        sa.Column("pause_reason", sa.Text(), nullable=True),
        sa.Column("next_at", sa.Double(), nullable=True),
        sa.Column("due_at", sa.Double(), nullable=True),
        sa.Column("taken_until", sa.Double(), nullable=False),
        sa.Column("queued", sa.Integer(), nullable=False),
        sa.Column("failures", sa.Integer(), nullable=False),
        sa.Column("last_success_at", sa.Double(), nullable=True),
        sa.Column("session_id", KEY, nullable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("schedules_by_name", "schedules", ["tenant", "name"], unique=True)
    op.create_index(
        "schedules_by_session", "schedules", ["session_id"], unique=False, **_where("session_id IS NOT NULL")
    )
    op.create_index("schedules_due", "schedules", ["due_at"], unique=False, **_where("due_at IS NOT NULL"))
    op.create_table(
        "secrets",
        sa.Column("name", KEY, nullable=False),
        sa.Column("sealed", sa.LargeBinary(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_index("secrets_due", "secrets", ["expires_at"], unique=False, **_where("expires_at IS NOT NULL"))
    op.create_table(
        "server_health",
        sa.Column("tenant", KEY, nullable=False),
        sa.Column("user_id", KEY, nullable=False),
        sa.Column("server", KEY, nullable=False),
        sa.Column("report", sa.Text(), nullable=True),
        sa.Column("asked", sa.Integer(), nullable=False),
        sa.Column("taken", sa.Integer(), nullable=False),
        sa.Column("answered", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("tenant", "user_id", "server"),
    )
    op.create_index("server_health_asked", "server_health", ["server"], unique=False, **_where("taken < asked"))
    op.create_table(
        "sessions",
        sa.Column("id", KEY, nullable=False),
        sa.Column("tenant", KEY, nullable=False),
        sa.Column("user_id", KEY, nullable=True),
        sa.Column("source", KEY, nullable=False),
        sa.Column("project", KEY, nullable=True),
        sa.Column("pinned", sa.Boolean(), nullable=False),
        sa.Column("settings", sa.Text(), nullable=False),
        sa.Column("turns", sa.Integer(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("updated_at", sa.Double(), nullable=False),
        sa.Column("idempotency_key", KEY, nullable=True),
        sa.Column("request_digest", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("sessions_by_age", "sessions", ["source", "tenant", "pinned", "updated_at"], unique=False)
    op.create_index(
        "sessions_by_key",
        "sessions",
        ["tenant", "idempotency_key"],
        unique=True,
        **_where("idempotency_key IS NOT NULL"),
    )
    op.create_index("sessions_by_tenant", "sessions", ["tenant", "id"], unique=False)
    op.create_index(
        "sessions_by_user", "sessions", ["tenant", "user_id", "id"], unique=False, **_where("user_id IS NOT NULL")
    )
    op.create_table(
        "waits",
        sa.Column("id", KEY, nullable=False),
        sa.Column("run_id", KEY, nullable=False),
        sa.Column("path", KEY, nullable=False),
        sa.Column("tenant", KEY, nullable=False),
        sa.Column("user_id", KEY, nullable=True),
        sa.Column("kind", KEY, nullable=False),
        sa.Column("subject", KEY, nullable=False),
        sa.Column("detail", sa.Text(), nullable=True),
        sa.Column("due_at", sa.Double(), nullable=True),
        sa.Column("amount", sa.BigInteger(), nullable=True),
        sa.Column("outcome", KEY, nullable=True),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(
        "waits_by_amount",
        "waits",
        ["subject", "kind", "amount"],
        unique=False,
        **_where("outcome IS NULL AND amount >= 0"),
    )
    op.create_index(
        "waits_by_path",
        "waits",
        ["path"],
        unique=False,
        postgresql_where=sa.text("(outcome IS NULL) AND path IS NOT NULL"),
        sqlite_where=sa.text("outcome IS NULL"),
    )
    op.create_index("waits_by_run", "waits", ["run_id"], unique=False)
    op.create_index(
        "waits_by_subject",
        "waits",
        ["subject", "due_at"],
        unique=False,
        postgresql_where=sa.text("(outcome IS NULL) AND subject IS NOT NULL"),
        sqlite_where=sa.text("outcome IS NULL"),
    )
    op.create_index("waits_due", "waits", ["due_at"], unique=False, **_where("outcome IS NULL AND due_at IS NOT NULL"))
    op.create_index(
        "waits_on_budgets", "waits", ["subject", "id"], unique=False, **_where("outcome IS NULL AND amount IS NOT NULL")
    )
    op.create_index(
        "waits_on_limits", "waits", ["tenant"], unique=False, **_where("outcome IS NULL AND kind = 'rate_limit'")
    )
    op.create_index(
        "waits_on_people",
        "waits",
        ["tenant", "id"],
        unique=False,
        postgresql_where=sa.text("(outcome IS NULL AND detail IS NOT NULL) AND tenant IS NOT NULL"),
        sqlite_where=sa.text("outcome IS NULL AND detail IS NOT NULL"),
    )
    op.create_table(
        "warm_prefixes",
        sa.Column("key", KEY, nullable=False),
        sa.Column("warm_at", sa.Double(), nullable=False),
        sa.Column("cold_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_table(
        "workers",
        sa.Column("id", KEY, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("queues", sa.Text(), nullable=False),
        sa.Column("concurrency", sa.Integer(), nullable=False),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "writers",
        sa.Column("id", KEY, nullable=False),
        sa.Column("commits", sa.BigInteger(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
