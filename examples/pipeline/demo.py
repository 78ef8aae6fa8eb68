"""`python examples/pipeline/demo.py`. A script plays the model: its summary of a text is a count of the lines."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from covey.testing import Request, ScriptedModel

HERE = Path(__file__).resolve().parent


def count_lines(request: Request) -> str:
    task, _, text = request.prompt.partition("\n")
    return f"{text.count(chr(10)) if task == 'Summarise:' else sum(map(int, re.findall('[0-9]+', text)))} lines"


with ScriptedModel(count_lines) as model, tempfile.TemporaryDirectory() as folder:
    environment = {
        **os.environ,
        **dict.fromkeys(["COVEY_URL", "COVEY_DATABASE_URL", "COVEY_REDIS_URL", "COVEY_DATA_DIR"], ""),
        "COVEY_CONFIG": str(HERE / "covey.toml"),
        "SCRIPTED_MODEL_URL": model.url,
    }
    command = [sys.executable, "-m", "covey_cli", "run", str(HERE.parent / "licences" / "documents"), *sys.argv[1:]]
    sys.exit(subprocess.run(command, cwd=folder, env=environment).returncode)
