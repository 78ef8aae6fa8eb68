import csv

from covey import Client
from covey.testing import Reply, Tokens
from tests.dashboard.site import Visitor, text_of


def test_savings_are_on_the_page_in_its_export_and_in_the_command(site, model):
    model.script = lambda _: Reply("ok", tokens=Tokens(1_000_000, 0, cache_read=900_000))
    Client(site.url, site.api_key, tenant="saver").run("x", agent="open", user="=a;=b")
    visitor = Visitor(site.url, site.api_key)
    visitor.send_form("/tenant", tenant="saver")
    text = text_of(visitor.get("/costs?by=user"))
    assert "Saved by batching $0.00 Saved by caching $2.43" in text
    assert "=a;=b $0.57 $0.00 $2.43 1 1.0M 0" in text
    lines = visitor.get("/costs.csv?group_by=user&format=csv").text.splitlines()
    *_, row = csv.DictReader(lines)
    assert (row["cost_usd"], row["list_usd"], row["saved_by_caching_usd"]) == ("0.57", "3", "2.43")
    assert lines[-1].startswith('"\'=a;=b",')  # In quotes, or a spreadsheet that splits at ";" would find a formula.
    header, *_, line = site.command("--tenant", "saver", "costs", "--group-by", "user").stdout.splitlines()
    assert "LIST PRICE  SAVED BY BATCHING  SAVED BY CACHING" in header
    assert line.split()[:5] == ["=a;=b", "$0.57", "$3", "$0", "$2.43"]
