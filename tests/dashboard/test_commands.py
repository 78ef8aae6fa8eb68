"""The ways in from a terminal, and what a page says while the database is away."""

import os
import pty
import re
import subprocess

from tests.dashboard.site import Visitor, text_of
from tests.harness.deployment import COVEY
from tests.harness.services import Postgres
from tests.harness.waiting import until


def test_serve_prints_a_link_to_a_terminal_that_works_once(deploy):
    deployment, (screen, terminal), printed = deploy("sqlite"), pty.openpty(), ""
    options = {"cwd": deployment.folder, "env": deployment.environment, "stderr": terminal}
    with subprocess.Popen([*COVEY, "serve", "--port", "0"], **options) as server:
        os.close(terminal)
        try:
            while not (found := re.search(r"(http\S+)(/sign-in/\S+)\s", printed)):
                printed += os.read(screen, 1000).decode()
            assert [Visitor(found[1]).get(found[2]).status_code for _ in range(2)] == [200, 410]
        finally:
            server.kill()
            os.close(screen)


def test_no_link_goes_to_a_log_and_a_command_prints_one(site):
    assert "`covey dashboard` prints a link" in site.api.log
    link = site.command("dashboard").stdout.strip()
    assert "Overview" in text_of(Visitor(site.url).get(link))
    assert not re.search(r"/sign-in/[\w-]{20}", site.logs)


def test_a_page_explains_an_outage_of_the_database_and_the_session_outlives_it(deploy):
    with Postgres() as postgres:
        deployment = deploy(postgres=postgres)
        deployment.start(workers=0)
        visitor = Visitor(deployment.url, deployment.api_key)
        assert "No worker is running" in text_of(visitor.get("/"))
        postgres.stop()
        response = visitor.get("/runs")
        assert (response.status_code, "data-refresh" in response.text) == (503, True)
        assert "The database is not available." in text_of(response)
        postgres.start()
        until(lambda: "No runs yet." in visitor.get("/runs").text, "the page to work again")
