"""The schema. Times are seconds since the epoch, money is nano-dollars, and JSON is text."""

from sqlalchemy import Table

from covey.store.tables import of_batches, of_connections, of_money, of_runs, of_sessions, of_webhooks
from covey.store.tables.base import Row as Row


def _table(row: type[Row]) -> Table:
    return Row.metadata.tables[str(row.__tablename__)]


definitions = _table(of_runs.DefinitionRow)
runs = _table(of_runs.RunRow)
journal = _table(of_runs.JournalRow)
outputs = _table(of_runs.OutputRow)
ledger = _table(of_money.LedgerRow)
groups = _table(of_runs.GroupRow)
waits = _table(of_runs.WaitRow)
workers = _table(of_runs.WorkerRow)
secrets = _table(of_connections.SecretRow)
connections = _table(of_connections.ConnectionRow)
health = _table(of_connections.HealthRow)
budgets = _table(of_money.BudgetRow)
batches = _table(of_batches.BatchRow)
batch_rows = _table(of_batches.InputRow)
files = _table(of_batches.FileRow)
sessions = _table(of_sessions.SessionRow)
inherited_turns = _table(of_sessions.InheritedTurnRow)
schedules = _table(of_sessions.ScheduleRow)
firings = _table(of_sessions.FiringRow)
deliveries = _table(of_webhooks.DeliveryRow)
notices = _table(of_webhooks.NoticeRow)
