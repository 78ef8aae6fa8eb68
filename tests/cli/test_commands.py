import json
import subprocess
import sys

from covey.keys import parse_secret_keys
from covey.testing import Call, Failure
from tests.harness.project import Hold, fan_out, steps
from tests.harness.services import free_port
from tests.harness.waiting import until


def error_of(result, status=2):
    assert (result.returncode, result.stdout) == (status, ""), result.stderr
    [line] = result.stderr.splitlines()
    return line


def test_run_prints_the_answer_alone_on_standard_output(covey, model):
    model.script = lambda r: "[bold]done[/]" if r.turn or r.prompt != "é root" else fan_out("\x1b[2Jleaf")
    result = covey.command("run", "-", input="é root")
    assert (result.returncode, result.stdout) == (0, "[bold]done[/]\n")
    assert "subagent 1/1 succeeded" in result.stderr
    assert "└─ default  succeeded  $0." in result.stderr
    assert "\x1b" not in result.stderr


def test_a_run_can_be_detached_listed_shown_cancelled_and_retried(covey, model):
    hold = Hold()
    model.script = lambda r: hold.then("late") if r.turn else Call("add", {"a": 1, "b": 2})
    run_id = covey.command("run", "go", "--detach", "--model", "unpriced").stdout.strip()
    until(lambda: len(model.requests) == 2)
    assert covey.command("runs", "list", "--status", "running").stdout.splitlines()[1].split()[:2] == [
        run_id,
        "running",
    ]
    assert covey.command("runs", "cancel", run_id).stdout == f"{run_id} cancelled\n"
    shown = covey.command("runs", "show", run_id).stdout
    assert '[assistant] add {"a": 1, "b": 2}\n[tool] 3\n[cancelled]' in shown
    assert "cancelled  unknown  2 calls" in shown
    hold.release()
    assert covey.command("runs", "retry", run_id).stdout == "late\n"
    assert (
        json.loads(covey.command("runs", "show", run_id, "--json").stdout)
        == covey.http.get(f"/v1/runs/{run_id}").json()
    )
    assert json.loads(covey.command("costs", "--json").stdout) == covey.http.get("/v1/costs?group_by=model").json()
    assert ["openai-chat:unpriced", "unknown"] in [
        line.split()[:2] for line in covey.command("costs").stdout.splitlines()
    ]


def test_failed_work_exits_1_and_misuse_exits_2(covey, model):
    model.script = lambda _: Failure(401, "bad key")
    failed = covey.command("run", "go", "--json")
    assert (failed.returncode, json.loads(failed.stdout)["error"]["code"]) == (1, "model_auth")
    assert "no agent 'nope'" in error_of(covey.command("run", "go", "--agent", "nope"))
    assert "timeout" in error_of(covey.command("run", "go", "--timeout", "soon"))
    assert "no run '..'" in error_of(covey.command("runs", "show", ".."))


def test_bad_settings_are_one_line_that_names_them(deploy, postgres, redis):
    embedded, cluster, nowhere = deploy("sqlite"), deploy(), f"127.0.0.1:{free_port()}"
    for deployment, command, environment, named in [
        (embedded, "run go", {"COVEY_REDIS_URL": redis.url}, "set both"),
        (embedded, "run go", {"COVEY_CONFIG": "no.toml"}, "no.toml"),
        (embedded, "run go --detach", {}, "covey serve"),
        (embedded, "run go --output-schema no.json", {}, "no.json"),
        (embedded, "runs list", {"COVEY_URL": "localhost:1"}, "COVEY_URL"),
        (embedded, "runs list", {"COVEY_DATA_DIR": "covey.toml"}, "COVEY_DATA_DIR"),
        (embedded, "run go --queue gpu", {}, "serves only"),
        (cluster, "migrate", {"COVEY_DATABASE_URL": f"{cluster.database_url}?colour=red"}, "COVEY_DATABASE_URL"),
        (cluster, "api --port 0", {"COVEY_REDIS_URL": f"{redis.url}?colour=red"}, "COVEY_REDIS_URL"),
        (embedded, "worker", {}, "COVEY_DATABASE_URL"),
        (embedded, "check", {"PROVIDER_KEY": ""}, "PROVIDER_KEY"),
        (embedded, f"serve --port {redis.port}", {}, "Cannot listen"),
        (cluster, "api --port 0", {"COVEY_API_KEY": ""}, "COVEY_API_KEY"),
        (cluster, "api --port 0", {"COVEY_SECRET_KEY": "short"}, "COVEY_SECRET_KEY"),
        (cluster, "api --port 0", {"COVEY_DATABASE_URL": postgres.new_database()}, "covey migrate"),
        (cluster, "check", {"COVEY_REDIS_URL": f"redis://{nowhere}"}, "Redis is not available"),
    ]:
        assert named in error_of(deployment.command(*command.split(), **environment))
    assert "tests.harness.tools:add" in error_of(cluster.fresh_command("worker", PYTHONPATH=""))
    assert "Cannot reach" in error_of(embedded.command("runs", "list", COVEY_URL=f"http://{nowhere}"), 1)
    down = f"postgres://covey:hidden-password@{nowhere}/covey"
    assert "PostgreSQL is not available" in error_of(cluster.command("migrate", COVEY_DATABASE_URL=down), 1)
    assert (
        "ok  Redis" in cluster.command("check", COVEY_DATABASE_URL=f"{cluster.database_url}?connect_timeout=5").stdout
    )


def test_init_writes_a_project_that_runs_and_overwrites_nothing(deploy, model):
    deployment = deploy("sqlite")
    assert "exists already" in error_of(deployment.command("init"))
    (deployment.folder / "covey.toml").unlink()
    assert deployment.command("init", "--model", "openai-chat:gpt-5-mini").returncode == 0
    (deployment.folder / ".env").write_text(
        f"OPENAI_API_KEY=from-dotenv\r\nOPENAI_BASE_URL={model.url}\r\n", "utf-8-sig"
    )
    assert "agent default: mytools:add, fan_out" in deployment.command("check").stdout
    model.script = steps(Call("add", {"a": 2, "b": 3}))
    assert deployment.command("run", "What is 2 + 3?").stdout == '["5"]\n'
    assert model.requests[0].headers["Authorization"] == "Bearer from-dotenv"


def test_keygen_makes_new_usable_keys(deploy):
    deployment = deploy("sqlite")
    first, second = (dict(line.split("=") for line in deployment.command("keygen").stdout.split()) for _ in range(2))
    assert len(set(parse_secret_keys(f"{first['COVEY_SECRET_KEY']},{second['COVEY_SECRET_KEY']}"))) == 2


def test_help_and_the_api_load_no_model_library():
    def loaded(module):
        return subprocess.check_output(
            [sys.executable, "-c", f"import sys, {module}; print(*sys.modules)"], text=True
        ).split()

    assert not {"pydantic", "httpx2", "celery"} & set(loaded("covey_cli.main"))
    assert not {"pydantic_ai", "openai"} & set(loaded("covey_api.server"))
