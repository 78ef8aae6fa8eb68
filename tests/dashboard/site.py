"""A deployment for the dashboard's tests, and a browser without a screen."""

import json
import re
import sys
from html import unescape

import httpx2

from tests.harness import project
from tests.harness.services import ROOT


def config(model_url, remote_url):
    return f"""{project.config(model_url)}
[agents.careful]
model = "main"
tools = ["tests.harness.tools:add", "tests.harness.tools:repeat"]
approve = ["add", "repeat"]

[agents.open]
model = "main"
tenants = ["saver"]

[agents.pipeline]
entry = "tests.dashboard.entries:pipeline"
subagents = ["reader"]

[agents.adopted]
entry = "tests.dashboard.entries:agent"
model = "main"

[agents.linked]
model = "main"
tools = ["mcp:tracker"]

[agents.curious]
model = "main"
tools = ["mcp:asking"]

[mcp.asking]
command = {json.dumps(sys.executable)}
args = {json.dumps([str(ROOT / "tests/harness/mcp_asking.py"), "sdk", "600"])}
shared = true

[mcp.tracker]
url = "{remote_url}"

[mcp.broken]
command = "no-such-program"
"""


def text_of(response):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", response.text)).split())


class Visitor(httpx2.Client):
    """Keeps cookies and sends forms, and runs no script."""

    def __init__(self, url, key=None):
        super().__init__(base_url=url, follow_redirects=True, timeout=70, headers={"Accept": "text/html"})
        if key:
            assert self.send_form("/sign-in", on="/sign-in", key=key).url.path == "/"

    def csrf(self, path="/schedules"):
        return re.search(r'name="csrf" value="(\w+)"', self.get(path).text)[1]

    def send_form(self, action, /, on="/schedules", files=None, **fields):
        return self.post(action, data={"csrf": self.csrf(on), **fields}, files=files)
