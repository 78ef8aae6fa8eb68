"""`python -m benchmarks.batches`: large batches and shared rate limits. Fails if a target is missed."""

import argparse
import random
import statistics
import tempfile
import threading
import time
from collections import deque
from contextlib import contextmanager
from pathlib import Path

import psutil
import redis as redis_client
import xlsxwriter

from benchmarks.measuring import conclude, report, seconds
from covey.testing import Failure, Reply, ScriptedModel, Tokens
from tests.harness.deployment import Deployment
from tests.harness.services import Postgres, Redis

TEMPLATE = "Research {Company Name} in {City}"
HEADER = ["id", "Company Name", "City", "Zip", "Notes"]


def rows(count):
    return ([f"{n:08}", f"Company {n} & Söhne", "Zürich", f"{n % 99999:05}", "x" * (n % 80)] for n in range(count))


def csv_file(folder, count):
    with (path := folder / f"{count}.csv").open("w", encoding="utf-8") as file:
        print(*HEADER, sep=",", file=file)
        file.writelines(",".join(row) + "\n" for row in rows(count))
    return path


def xlsx_file(folder, count):
    with xlsxwriter.Workbook(path := folder / f"{count}.xlsx") as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([HEADER, *rows(count)]):
            sheet.write_row(number, 0, row)
    return path


@contextmanager
def deployed(script, limits="", *, embedded=False, workers=1, concurrency=200):
    with (
        ScriptedModel(script, record=False) as model,
        Postgres(fsync=True) as postgres,
        Redis() as redis,
        tempfile.TemporaryDirectory() as folder,
    ):
        config = f'[models.mock]\nmodel = "openai-chat:mock"\nbase_url = "{model.url}"\n{limits}\n'
        config += 'price = { input = 3, output = 15 }\n[agents.default]\nmodel = "mock"\n'
        with Deployment(
            Path(folder), config, *(() if embedded else (postgres.new_database(), redis.url))
        ) as deployment:
            deployment.start("--concurrency", concurrency, workers=workers)
            deployment.redis_url = redis.url
            deployment.client.run("warm up")
            yield deployment


def p95(samples):
    return statistics.quantiles(samples, n=20)[-1]


@contextmanager
def peak_memory(*processes):
    """Yields the megabytes of each at its peak, once the block has ended."""
    peaks, done = [0] * len(processes), threading.Event()

    def watch():
        while not done.wait(0.05):
            peaks[:] = map(max, peaks, (psutil.Process(p.pid).memory_info().rss / 1e6 for p in processes))

    (watcher := threading.Thread(target=watch)).start()
    yield peaks
    done.set()
    watcher.join()


def size(embedded=False):
    with deployed(lambda _: Reply("ok", delay=0.5), embedded=embedded) as covey:
        client, folder = covey.client, covey.folder
        small, large, book = csv_file(folder, 100_000), csv_file(folder, 1_000_000), xlsx_file(folder, 100_000)

        def accept(name, submit, target=("<=", 10)):
            report(f"Accepting {name}", seconds(submit), "s", target)
            return client.batches(limit=1).data[0].id

        form = {"data": {"template": TEMPLATE}, "files": {"file": small.read_bytes()}}
        command = ["batch", "run", small, "--template", TEMPLATE, "--detach", "--new"]
        prompts = [row[1] for row in rows(100_000)]
        for name, submit in {
            "100,000 rows of CSV by HTTP": lambda: covey.http.post("/v1/batches", **form).raise_for_status(),
            "the same by the CLI": lambda: covey.fresh_command(*command).check_returncode(),
            "100,000 rows of XLSX by the SDK": lambda: client.submit_batch(book, template=TEMPLATE),
            "100,000 inputs as JSON": lambda: covey.http.post(
                "/v1/batches", json={"inputs": prompts}
            ).raise_for_status(),
        }.items():
            client.cancel_batch(accept(name, submit))
        peaks = {}
        for path in (small, large):
            with peak_memory(covey.api, covey.workers[0]) as peaks[path]:
                target = ("<=", 10) if path is small else None
                submit = lambda path=path: client.submit_batch(path, template=TEMPLATE, budget_usd=300)  # noqa: E731
                batch_id = accept(f"{int(path.stem):,} rows of CSV by the SDK", submit, target)
                client.wait_batch(batch_id, 10)
                statuses = [seconds(lambda batch_id=batch_id: client.batch(batch_id)) * 1000 for _ in range(200)]
                report("  A status request while it runs, p95", p95(statuses), "ms", ("<=", 20))
                if not embedded:
                    broker = redis_client.from_url(covey.redis_url)
                    report("  Messages in Redis", sum(map(broker.llen, broker.keys("covey.default*"))), "", ("<=", 100))
                if path is small:
                    singles(client)
                client.pause_batch(batch_id)
                for form in ("jsonl", "csv", "xlsx")[: 3 if path is small else 2]:
                    out = folder / f"out.{form}"
                    report(f"  Exporting it as {form}", seconds(lambda b=batch_id, o=out: client.export(b, o)), "s")
                report("  Cancelling it", seconds(lambda batch_id=batch_id: client.cancel_batch(batch_id)), "s")
        for name, at_small, at_large in zip(("API", "Worker"), peaks[small], peaks[large], strict=True):
            report(f"{name} memory at its peak, 100,000 rows", at_small, "MB")
            report("  at 1,000,000 rows", at_large, "MB", ("<=", round(at_small * 1.15)))


def singles(client):
    delays = []
    for _ in range(60):
        sent = time.time()
        delays.append((client.run("single").started_at.timestamp() - sent) * 1000)
    report("  From submit to the start of a single run beside it, p95", p95(delays), "ms", ("<=", 250))


class Enforcing:
    """A provider that counts over a sliding window of ten seconds, which is stricter than a minute."""

    def __init__(self, per_minute, in_tokens):
        self.allowed, self.in_tokens = per_minute / 6, in_tokens
        self.window, self.taken, self.refused, self.random = deque(), [], [], random.Random(1)

    def __call__(self, request):
        now, tokens = request.received_at, Tokens(300, self.random.randrange(20, 380))
        while self.window and self.window[0][0] <= now - 10:
            self.window.popleft()
        if sum(amount for _, amount in self.window) >= self.allowed:
            self.refused.append(now)
            return Failure(429, headers={"retry-after-ms": str(int((self.window[0][0] + 10 - now) * 1000) + 1)})
        self.window.append((now, tokens.input + tokens.output if self.in_tokens else 1))
        self.taken.append(self.window[-1])
        return Reply("ok", tokens=tokens, delay=self.random.uniform(0.1, 0.9))


def limits():
    for declared, per_minute, lasting in [
        ("rpm", 600, 60),
        ("rpm", 6000, 60),
        ("tpm", 1_500_000, 60),
        (None, 1200, 180),
    ]:
        provider = Enforcing(per_minute, declared == "tpm")
        with deployed(provider, f"{declared} = {per_minute}" * bool(declared), workers=3) as covey:
            covey.client.submit_batch(csv_file(covey.folder, 20_000), template=TEMPLATE, max_concurrency=300)
            end = time.time() + lasting
            time.sleep(lasting)
        taken = [amount for at, amount in provider.taken if end - 60 <= at < end]
        refused = sum(end - 60 <= at < end for at in provider.refused)
        name = f"{declared} = {per_minute:,}" if declared else f"An undeclared {per_minute:,} rpm, in the third minute"
        report(f"{name}: share of the limit used", 100 * sum(taken) / per_minute, "%", declared and (">=", 95))
        report("  calls refused", 100 * refused / (refused + len(taken)), "%", ("<=", 1))


if __name__ == "__main__":
    parts = {"size": size, "embedded": lambda: size(embedded=True), "limits": limits}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=f"any of: {', '.join(parts)}")
    for part in parser.parse_args().parts:
        print(f"\n{part}")
        parts[part]()
    conclude()
