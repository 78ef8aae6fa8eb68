import pytest

from covey import redaction
from covey.config import expand, load_config
from covey.errors import ConfigError
from covey.schemas import check_schema, violations
from covey.settings import Settings


def load(tmp_path, text, encoding="utf-8"):
    (tmp_path / "covey.toml").write_text(text, encoding)
    return load_config(tmp_path / "covey.toml", required=True)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("[agents.a]\nmodle = 'x'", "agents.a.modle: unknown key"),
        ("[agent.a]", "agent: unknown key"),
        ("[agents.a]\nmodel = 'fast'", "agents.a.model: 'fast' is neither"),
        ("[agents.a]\nsubagents = ['b']", "agents.a.subagents: there is no agent 'b'"),
        ("[agents.a]\ntools = ['add']", "agents.a.tools: 'add'"),
        ("[agents.a]\ntimeout = 'ten'", "agents.a.timeout: expected seconds"),
        ("[agents.a]\noutput_schema = 'no.json'", "cannot read no.json"),
        ("[agents.a]\noutput_schema = { type = 'thing' }", "not a valid JSON Schema"),
        ("[models.m]\nmodel = 'gpt'", "models.m.model: expected"),
        ("[models.m]\nmodel = 'a:b'\nfallback = 'x'", "models.m.fallback"),
        ("[models.m]\nmodel = 'a:b'\nprice = { input = -1, output = 1 }", "models.m.price.input"),
        ("[mcp.s]\nurl = 'http://host:port/mcp'", "mcp.s: url must look like"),
        ("[mcp.a__b]\ncommand = 'x'", "a server's name"),
        ("[mcp.s]\nurl = 'http://host'\nshared = true", "shared does not go with url"),
        ("[agents.a]\ntools = ['mcp:s']", "no server 's'"),
        ("[budgets.b]\nusd = 1\nper = 'week'", "budgets.b.per"),
        ("[schedules.s]\ncron = '@daily'\ninput = 'go'\ntenant = ''", "schedules.s.tenant: String should"),
        ("[schedules.s]\ncron = '@daily'\ninput = 'go'\ntenant = 'acme'", "does not list 'acme'"),
        ("[agents.a\n", "line 1"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, named):
    with pytest.raises(ConfigError, match=named):
        load(tmp_path, text)


@pytest.mark.parametrize("form", ["u:{}@host/covey", "host/covey?user=u&password={}&sslmode=require"])
def test_a_servers_password_is_masked_wherever_its_url_has_it(form, monkeypatch):
    monkeypatch.setattr(redaction, "_secrets", ())
    Settings(database_url="postgresql://" + form.format("pass%2Fword"), redis_url="redis://host").remember_secrets()
    assert redaction.diagnostic("pass%2Fword pass/word") == "[redacted] [redacted]"


def test_a_config_saved_on_windows_reads_the_same(tmp_path):
    text = '[agents.a]\ninstructions = """é\nb"""\ntimeout = "1h30m"\n'
    assert load(tmp_path, text.replace("\n", "\r\n"), "utf-8-sig") == load(tmp_path, text)
    assert load(tmp_path, text).agents["a"].timeout == 5400
    with pytest.raises(ConfigError, match="not UTF-8"):
        load(tmp_path, text, "utf-16")


def test_without_a_config_the_default_agent_can_only_fan_out(tmp_path):
    assert {n: a.tools for n, a in load_config(tmp_path / "no", required=False).agents.items()} == {
        "default": ["fan_out"]
    }
    with pytest.raises(ConfigError, match="Cannot read"):
        load_config(tmp_path / "no", required=True)


def test_a_schema_file_is_pinned_by_its_content(tmp_path):
    digests = set()
    for kind in ("string", "integer", "string"):
        (tmp_path / "s.json").write_text(f'{{"type": "{kind}"}}')
        digests.add(load(tmp_path, "[agents.a]\noutput_schema = 's.json'").agents["a"].definition.digest)
    assert len(digests) == 2


def test_fallbacks_that_form_a_ring_are_each_tried_once(tmp_path):
    config = load(tmp_path, "[models.a]\nmodel = 'x:a'\nfallback = 'b'\n[models.b]\nmodel = 'x:b'\nfallback = 'a'")
    assert config.fallback_chain("b") == ["b", "a"]


def test_variables_are_read_when_needed_and_only_secret_ones_are_masked(monkeypatch):
    with pytest.raises(ConfigError, match=r"models\.m\.api_key needs the environment variable NOT_SET"):
        expand({"api_key": "${NOT_SET}"}, "models.m")
    monkeypatch.setenv("A", "a-long-enough-secret-value")
    monkeypatch.setenv("B", "a-long-public-host.example")
    values = expand({"api_key": "${A}", "base_url": "https://${B}/v1"}, "models.keyed")
    assert redaction.redact(" ".join(values.values())) == "[redacted] https://a-long-public-host.example/v1"


def test_a_hostile_schema_cannot_hang_the_check():
    assert "does not match" in violations({"pattern": "^(a|aa)+$"}, "a" * 200 + "!")[0]
    doubling = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)} | {"d40": {}}
    assert "took too long" in violations({"$defs": doubling, "$ref": "#/$defs/d0"}, 1)[0]
    assert "without end" in violations({"$ref": "#"}, 1)[0]
    nested = {"$schema": "http://json-schema.org/draft-07/schema#", "pattern": "^(a|aa)+$"}
    with pytest.raises(ValueError, match=r"\$schema"):
        check_schema({"items": nested})


def test_references_within_a_schema_work():
    schema = {"$defs": {"n": {"type": "integer"}}, "items": {"$ref": "#/$defs/n"}}
    check_schema(schema)
    assert (violations(schema, [1]), violations(schema, ["x"])) == ([], ["$[0]: 'x' is not of type 'integer'"])


@pytest.mark.parametrize(
    "schema",
    [
        {"pattern": "a{99999999999999999999}"},
        {"pattern": "(" * 3000 + ")" * 3000},
        {"pattern": "(?=a)"},
        {"$dynamicRef": "#nope"},
        {"title": "t", "$ref": "#/title"},
        {"x": {"$ref": "#/nope"}, "$ref": "#/x"},
        {"x": {"patternProperties": {"a": {}}}, "$ref": "#/x"},
        {"$schema": "http://json-schema.org/draft-03/schema#", "type": "foo"},
    ],
    ids=range(8),
)
def test_a_schema_that_could_not_be_applied_is_refused_before_anything_is_paid(schema):
    with pytest.raises(ValueError, match=r"pattern|\$ref|not a valid|draft"):
        check_schema(schema)


def test_a_pattern_may_use_unicode_classes():
    check_schema(schema := {"$schema": "http://json-schema.org/draft-07/schema#", "pattern": r"^\p{L}+$"})
    assert (violations(schema, "é"), len(violations(schema, "1"))) == ([], 1)
