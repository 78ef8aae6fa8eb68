"""compose.yaml and deploy/, with no container engine. `deploy/validate` checks them with their own tools."""

import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack
from graphlib import TopologicalSorter
from pathlib import Path

import httpx2
import pytest
import typer
import yaml

from covey import Client
from covey_cli.main import app
from tests.harness import project
from tests.harness.deployment import COVEY, clean_environment
from tests.harness.project import steps
from tests.harness.services import ROOT, Postgres, free_port, program
from tests.harness.waiting import until
from tests.operations.scraping import Scrape

COMPOSE = (ROOT / "compose.yaml").read_text()
DOCKERFILE = (ROOT / "deploy/Dockerfile").read_text()
VARIABLE = re.compile(r"\$\{(\w+):([-?])([^}]*)\}")
TIME_TO_CLOSE = 20


def parsed(command):
    """The options of a `covey` command, defaults included. Raises if it has one that Covey does not."""
    return typer.main.get_command(app).commands[command[0]].make_context(command[0], command[1:]).params


def test_compose_has_no_default_secret_publishes_only_on_loopback_and_outwaits_the_drain():
    services = yaml.safe_load(COMPOSE)["services"]
    secret = [(name, rule) for name, rule, _ in VARIABLE.findall(COMPOSE) if name.endswith(("_KEY", "_PASSWORD"))]
    assert ({rule for _, rule in secret}, len(set(secret))) == ({"?"}, 4)
    assert {name: service["ports"] for name, service in services.items() if "ports" in service} == {
        "api": ["127.0.0.1:8700:8700"],
        "flower": ["127.0.0.1:5555:5555"],
    }
    assert [name for name, service in services.items() if "healthcheck" not in service] == ["migrate"]
    grace = int(services["worker"]["stop_grace_period"].removesuffix("s"))
    assert grace == parsed(services["worker"]["command"])["drain_timeout"] + TIME_TO_CLOSE


def test_the_manifests_give_covey_options_that_it_has_and_probe_its_ports():
    texts = [(ROOT / f"deploy/kubernetes/{name}.yaml").read_text() for name in ("api", "worker", "scaling")]
    api, worker, scaler = (next(yaml.safe_load_all(text))["spec"] for text in texts)
    for spec, prefix in [(api, ""), (worker, "health_")]:
        [container] = (pod := spec["template"]["spec"])["containers"]
        options, [port] = parsed(container["args"]), container["ports"]
        assert (options[f"{prefix}host"], options[f"{prefix}port"]) == ("0.0.0.0", port["containerPort"])
        assert container["livenessProbe"]["httpGet"] == {"path": "/healthz", "port": port["name"]}
    assert pod["terminationGracePeriodSeconds"] == options["drain_timeout"] + TIME_TO_CLOSE
    trigger = scaler["triggers"][0]["metadata"]
    assert set(re.findall(r'queue="(\w+)"', trigger["query"])) == {options["queues"]}
    assert (scaler["minReplicaCount"] > 0, int(trigger["threshold"]) <= options["concurrency"]) == (True, True)


def test_the_image_is_not_root_and_copies_what_the_build_needs():
    assert re.findall(r"^USER (\d+)", DOCKERFILE, re.M)[-1] == "10001"
    copied = {name for names in re.findall(r"^COPY (?!--)(.*) \S+$", DOCKERFILE, re.M) for name in names.split()}
    assert copied == set(re.findall(r"^!(.*)", (ROOT / "deploy/Dockerfile.dockerignore").read_text(), re.M))
    packages = re.findall(r'"(\w+)/covey\w*"', (ROOT / "pyproject.toml").read_text())
    assert {*packages, "README.md"} <= {name for name in copied if (ROOT / name).exists()}


class Stack:
    """compose.yaml's services as processes. Only hosts and ports are changed, to loopback and to free ones."""

    def __init__(self, folder, dotenv, postgres, exits):
        self.folder, self.dotenv, self.postgres, self.exits = folder, dotenv, postgres, exits
        self.ports = {"5432": postgres.port, **{port: free_port() for port in ("6379", "8700", "8701", "5555")}}
        text = re.sub(rf"\b({'|'.join(self.ports)})\b", lambda port: str(self.ports[port[0]]), COMPOSE)
        text = re.sub(r"(?<=@)(postgres|redis)(?=:)|0\.0\.0\.0", "127.0.0.1", text)
        text = VARIABLE.sub(lambda use: dotenv[use[1]] if use[2] == "?" else dotenv.get(use[1], use[3]), text)
        self.services, self.processes = yaml.safe_load(text)["services"], {}

    def call(self, name):
        service = self.services[name]
        image = dict(re.findall(r"(COVEY_\w+)=(\S+)", DOCKERFILE)) if "build" in service else {}
        path = [str(Path(each).parent) for each in (sys.executable, program("pg_isready"), program("redis-cli"))]
        environment = clean_environment() | {"PATH": os.pathsep.join([*path, os.environ["PATH"]])} | image
        environment |= (self.dotenv if "env_file" in service else {}) | service["environment"]
        mounted = [volume["source"] for volume in service.get("volumes", ()) if "source" in volume]
        return {"env": environment, "cwd": mounted[0] if mounted else self.folder}

    def start(self, name):
        service = self.services[name]
        if name == "postgres":  # What its image does with these, on a server that the tests can start.
            user, password = (service["environment"][f"POSTGRES_{part}"] for part in ("USER", "PASSWORD"))
            admin = f"postgresql://postgres@127.0.0.1:{self.postgres.port}"
            self.postgres.sql(admin, f"CREATE USER {user} PASSWORD '{password}'")
            self.postgres.sql(admin, f"CREATE DATABASE {user} OWNER {user}")
            return
        command = ["covey", *service["command"]] if "build" in service else [*service["command"], "--bind", "127.0.0.1"]
        with (self.folder / f"{name}.log").open("w") as log:
            self.processes[name] = process = subprocess.Popen(command, stdout=log, stderr=log, **self.call(name))
        self.exits.enter_context(process)
        self.exits.callback(process.kill)

    def healthy(self, name):
        _, *command = self.services[name]["healthcheck"]["test"]
        return subprocess.run(command, capture_output=True, **self.call(name)).returncode == 0

    def await_(self, name, condition="service_healthy"):
        process = self.processes.get(name)
        if condition == "service_healthy":
            until(lambda: (process and process.poll() is not None) or self.healthy(name), f"{name} to be healthy")
        status = process and (process.poll() if condition == "service_healthy" else process.wait(60))
        assert not status, (self.folder / f"{name}.log").read_text()

    def up(self):
        needs = {name: service.get("depends_on", {}) for name, service in self.services.items()}
        for name in TopologicalSorter(needs).static_order():
            for other, need in needs[name].items():
                self.await_(other, need["condition"])
            self.start(name)
        for name in self.services.keys() - {"migrate"}:
            self.await_(name)


@pytest.fixture
def stack(tmp_path, model):
    (folder := tmp_path / "project").mkdir()
    (folder / "covey.toml").write_text(project.config(model.url))
    keys = subprocess.check_output([*COVEY, "keygen", "--compose"], text=True)
    dotenv = dict(line.split("=") for line in keys.split()) | {"COVEY_PROJECT": str(folder), **project.ENVIRONMENT}
    postgres = Postgres()
    (postgres.folder / "data/pg_hba.conf").write_text("host all postgres all trust\nhost all all all scram-sha-256\n")
    with postgres, ExitStack() as exits:
        yield Stack(tmp_path, dotenv, postgres, exits)


def test_the_commands_and_health_checks_of_compose_make_a_working_cluster(stack, model, marks):
    stack.up()
    api, flower = (f"http://127.0.0.1:{stack.ports[port]}" for port in ("8700", "5555"))
    client, gate = Client(api, key := stack.dotenv["COVEY_API_KEY"]), marks()
    model.script = steps(gate.call("gated"))
    run = client.submit("go")
    until(lambda: gate.pids)
    now = Scrape(httpx2.get(f"{api}/metrics", headers={"Authorization": f"Bearer {stack.dotenv['COVEY_METRICS_KEY']}"}))
    assert now("runs_running") == 1
    assert [httpx2.get(f"{flower}/api/workers", auth=login).status_code for login in (None, ("covey", key))] == [
        401,
        200,
    ]
    assert httpx2.post(f"{flower}/api/task/revoke/x", auth=("covey", key)).status_code == 403

    (worker := stack.processes["worker"]).send_signal(signal.SIGTERM)
    until(lambda: not stack.healthy("worker"))
    gate.open_gate()
    assert worker.wait(TIME_TO_CLOSE) == 0
    stack.start("worker")
    assert (client.wait(run.id).output, len(gate.pids), len(model.requests)) == ('["passed"]', 1, 2)

    stack.services["redis"]["environment"]["REDISCLI_AUTH"] = "wrong"
    assert not stack.healthy("redis")
    stack.postgres.stop()
    assert [stack.healthy(name) for name in ("postgres", "api")] == [False, False]
