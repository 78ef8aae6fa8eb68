"""The manual's examples work, and its references are whole."""

import re
import subprocess
import sys

import pytest

from covey.config import AgentConfig, ModelConfig, load_config
from covey.config.budgets import BudgetConfig
from covey.config.servers import OAuthConfig, ServerConfig
from covey.settings import Settings
from tests.harness.services import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(language):
    found = [(page, code) for page in PAGES for code in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)]
    return pytest.mark.parametrize("code", [code for _, code in found], ids=[page.name for page, _ in found])


@examples("python")
def test_a_python_example_runs(running, model, code):
    environment = running("postgresql").environment
    result = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert ("succeeded" in result.stdout) == (".status" in code)


@examples("toml")
def test_a_config_example_loads(tmp_path, code):
    (tmp_path / "covey.toml").write_text(code)
    assert load_config(tmp_path / "covey.toml", required=True).agents


def test_every_setting_and_key_is_in_the_reference():
    names = [
        *(f"COVEY_{name.upper()}" for name in Settings.model_fields),
        *AgentConfig.model_fields,
        *ModelConfig.model_fields,
        *ServerConfig.model_fields,
        *BudgetConfig.model_fields,
        *OAuthConfig.model_fields,
    ]
    reference = (ROOT / "docs/configuration.md").read_text()
    assert [name for name in names if f"`{name}`" not in reference] == []


def test_every_link_has_its_target():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            headings = re.findall(r"^#+ (.*)", (page.parent / (target or page.name)).read_text(), re.M)
            assert anchor in ["", *(re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings)], page
