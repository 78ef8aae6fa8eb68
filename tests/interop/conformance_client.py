"""The client that the conformance suite starts: an embedded Covey, one run, and a person who opens its links.

Usage: python -m tests.interop.conformance_client FOLDER SERVER_URL. What happened is left in FOLDER/outcome.json.
"""

import json
import os
import re
import sys
from pathlib import Path

from covey.testing import Call, ScriptedModel
from tests.harness.deployment import Deployment
from tests.harness.mcp_remote import Browser
from tests.mcp_servers.conftest import mcp_config

# The person's patience. It is more than the suite allows, so that any limit is Covey's own.
CONSENTS = 4


def oauth_keys(scenario, context):
    """What an operator would write, given what the suite hands to its client."""
    keys = {key: context[key] for key in ("client_id", "client_secret", "issuer") if key in context}
    if "private_key_pem" in context:
        keys |= {"private_key": context["private_key_pem"], "algorithm": context["signing_algorithm"]}
    if scenario.startswith("auth/client-credentials"):
        keys["grant"] = "client_credentials"
    if scenario == "auth/basic-cimd":  # The suite compares this address, and nobody fetches it.
        keys["client_metadata_url"] = "https://conformance-test.local/client-metadata.json"
    return keys | json.loads(os.environ.get("OAUTH_KEYS", "{}"))


def call_the_first_tool(request):
    if request.turn:
        return json.dumps(request.results)
    return Call(next(name for name in request.tools if name.startswith("suite__")))


def keep_to_loopback(request):
    assert request.url.host in ("127.0.0.1", "localhost"), f"The browser was sent to {request.url}"


def follow(link):
    """Returns the page on which the person ends up."""
    with Browser(follow_redirects=True, event_hooks={"request": [keep_to_loopback]}) as browser:
        page = browser.get(link)
        form = re.search(r'name="csrf" value="([^"]+)"', page.text)
        return browser.post(link, data={"csrf": form[1]}) if form else page


def main(folder, url):
    keys = oauth_keys(os.environ["MCP_CONFORMANCE_SCENARIO"], json.loads(os.getenv("MCP_CONFORMANCE_CONTEXT", "{}")))
    table = "\n".join([f'url = "{url}"', *(f"oauth.{key} = {json.dumps(value)}" for key, value in keys.items())])
    with (
        ScriptedModel(call_the_first_tool) as model,
        Deployment(folder, mcp_config(model.url, {"suite": table}, {"default": ("mcp:suite",)})) as covey,
    ):
        covey.start()
        run, pages = covey.client.run("go", user="ana"), []
        while run.status == "waiting" and len(pages) < CONSENTS and set(pages) <= {200}:
            pages.append(follow(run.waits[0].url).status_code)
            run = covey.client.wait(run.id)
        outcome = {"status": run.status, "output": run.output, "pages": pages, "log": f"{covey.logs}{run.error or ''}"}
    (folder / "outcome.json").write_text(json.dumps(outcome))
    return 0 if run.status == "succeeded" else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2]))
