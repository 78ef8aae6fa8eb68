"""The schema. Times are seconds since the epoch, money is nano-dollars, and JSON is text."""

from importlib import import_module
from pkgutil import iter_modules

from sqlalchemy import Table

from covey.store.tables import (
    of_batches,
    of_connections,
    of_definitions,
    of_economy,
    of_money,
    of_runs,
    of_schedules,
    of_sessions,
    of_tenants,
    of_webhooks,
)
from covey.store.tables.base import Row as Row

for _module in iter_modules(__path__):
    if _module.name.startswith("of_"):
        import_module(f"{__name__}.{_module.name}")


def table_of(row: type[Row]) -> Table:
    return Row.metadata.tables[str(row.__tablename__)]


definitions = table_of(of_definitions.DefinitionRow)
private_definitions = table_of(of_definitions.PrivateDefinitionRow)
runs = table_of(of_runs.RunRow)
journal = table_of(of_runs.JournalRow)
outputs = table_of(of_runs.OutputRow)
ledger = table_of(of_money.LedgerRow)
groups = table_of(of_runs.GroupRow)
waits = table_of(of_runs.WaitRow)
workers = table_of(of_runs.WorkerRow)
secrets = table_of(of_connections.SecretRow)
connections = table_of(of_connections.ConnectionRow)
health = table_of(of_connections.HealthRow)
budgets = table_of(of_money.BudgetRow)
batches = table_of(of_batches.BatchRow)
batch_rows = table_of(of_batches.InputRow)
files = table_of(of_batches.FileRow)
sessions = table_of(of_sessions.SessionRow)
inherited_turns = table_of(of_sessions.InheritedTurnRow)
schedules = table_of(of_schedules.ScheduleRow)
firings = table_of(of_schedules.FiringRow)
deliveries = table_of(of_webhooks.DeliveryRow)
notices = table_of(of_webhooks.NoticeRow)
api_keys = table_of(of_tenants.KeyRow)
batched_calls = table_of(of_economy.BatchedCallRow)
provider_batches = table_of(of_economy.ProviderBatchRow)
warm_prefixes = table_of(of_economy.WarmPrefixRow)
