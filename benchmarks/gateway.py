"""`python -m benchmarks.gateway`: the size of the first model request, and the time of a search, with many tools."""

import argparse
import itertools
import json
import statistics
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path

from covey.testing import Call, ScriptedModel
from covey_workers.gateway.ranking import Document, Index
from tests.harness.deployment import Deployment
from tests.harness.mcp_catalogue import Catalogue
from tests.harness.services import Postgres, Redis

CONFIG = """
[models.mock]
model = "openai-chat:mock"
base_url = "{model}"
price = {{ input = 3, output = 15 }}
[mcp.big]
url = "{server}"
[agents.default]
model = "mock"
tools = ["mcp:big"]
[agents.direct]
model = "mock"
tools = ["mcp:big"]
gateway = false
"""
# Each with the tool that must come first. The last has words that are in every description.
QUERIES = {
    "create an invoice in billing": "big__billing_create_invoice",
    "merging billing invoices": "big__billing_merge_invoice",
    "archive the billing invoice record with its id, owner and timestamps": "big__billing_archive_invoice",
}
MOST_BYTES, MOST_MS = 12_000, 10


def script(request):
    return Call("search_tools", {"query": request.prompt}) if request.prompt in QUERIES and not request.turn else "ok"


def search_ms(deployment, query):
    """Between the call's two events, so it includes a commit and the reads of the user's connection."""
    run = deployment.client.run(query)
    started, finished = (event for event in deployment.client.events(run.id) if event.type.startswith("tool."))
    assert json.loads(finished.data["content"])["tools"][0]["name"] == QUERIES[query], finished
    return (finished.created_at - started.created_at).total_seconds() * 1000


def ranking_ms(tools, queries):
    index = Index(Document(t["name"], t["description"], " ".join(t["inputSchema"]["properties"])) for t in tools)
    return [timeit.timeit(partial(index.search, query), number=1) * 1000 for query in queries]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tools", type=int, default=2000, help="from 101 to 2000")
    parser.add_argument("--searches", type=int, default=300)
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        Postgres() as postgres,
        Redis() as redis,
        Catalogue(options.tools) as server,
        ScriptedModel(script) as model,
        Deployment(
            Path(folder), CONFIG.format(model=model.url, server=server.url), postgres.new_database(), redis.url
        ) as deployment,
    ):
        deployment.start()
        for agent in ("default", "direct"):
            assert deployment.client.run("go", agent=agent).output == "ok"
        gated, direct = (int(request.headers["Content-Length"]) for request in model.requests)
        queries = list(itertools.islice(itertools.cycle(QUERIES), options.searches + 1))
        first, *times = (search_ms(deployment, query) for query in queries)
    median, p95 = statistics.median(times), statistics.quantiles(times, n=20)[-1]
    print(f"{len(server.tools)} tools")
    print(f"first model request   {gated:>9,} bytes ({direct:,} without the gateway)")
    print(f"search                {median:9.1f} ms median, {p95:.1f} ms p95, of {len(times)}")
    print(f"  the fastest         {min(times):9.1f} ms")
    print(f"  ranking alone       {statistics.median(ranking_ms(server.tools, queries)):9.1f} ms median")
    print(f"first search          {first:9.1f} ms, which builds the index")
    if gated >= MOST_BYTES or median >= MOST_MS:
        sys.exit(f"The targets are under {MOST_BYTES:,} bytes and under {MOST_MS} ms.")


if __name__ == "__main__":
    main()
