"""`make demo`: one agent fans out over a folder of licences, in embedded mode. Takes an optional provider:model."""

import json
import os
import random
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

from covey.testing import Call, Reply, Request, ScriptedModel

QUESTION = "What does each licence say about patents?"
TASK = "Find patent terms in "


def script(request: Request) -> Reply:
    """Stands in for a model: it follows fixed steps, and builds its answers from what the tools return."""
    results, delay = [json.loads(result) for result in request.results], random.uniform(0.2, 0.9)
    if request.prompt.startswith(TASK):
        name = request.prompt.removeprefix(TASK)
        if not results:
            return Reply(calls=[Call("search_document", {"name": name, "phrase": "patent"})], delay=delay)
        found = results[0]
        best = max(found, key=lambda sentence: "patent license" in sentence or "patent rights" in sentence, default="")
        start = max(0, best.rfind(" ", 0, max(0, best.lower().find("patent") - 30)))
        quote = f', such as "…{textwrap.shorten(best[start:], 70, placeholder="…")}"' if found else ""
        return Reply(
            f"{name.removesuffix('.txt')}: patents come up in {len(found)} of its sentences{quote}", delay=delay
        )
    if not results:
        return Reply(calls=[Call("list_documents")], delay=delay)
    if len(results) == 1:
        return Reply(calls=[Call("fan_out", {"tasks": [TASK + name for name in results[0]]})], delay=delay)
    return Reply("\n".join(child["output"] for child in results[1]), delay=delay)


def main() -> int:
    real_model = ["--model", sys.argv[1]] if len(sys.argv) > 1 else []
    if not real_model:
        print("No MODEL was given, so a script plays the model, at made-up prices. The rest is real.", file=sys.stderr)
        print("For a real model: make demo MODEL=provider:name\n", file=sys.stderr)
    print(QUESTION, file=sys.stderr)
    with ScriptedModel(script) as model, tempfile.TemporaryDirectory() as data_dir:
        environment = {
            **os.environ,
            **dict.fromkeys(["COVEY_URL", "COVEY_DATABASE_URL", "COVEY_REDIS_URL"], ""),
            "COVEY_CONFIG": str(Path(__file__).with_name("covey.toml")),
            "COVEY_DATA_DIR": data_dir,
            "SCRIPTED_MODEL_URL": model.url,
        }
        return subprocess.call([sys.executable, "-m", "covey_cli", "run", QUESTION, *real_model], env=environment)


if __name__ == "__main__":
    sys.exit(main())
