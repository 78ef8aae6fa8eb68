"""A night's batch, start to finish: `python examples/tickets/demo.py [ROWS [FOLDER]]`. A script plays the model."""

import csv
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from covey.testing import Failure, Request, ScriptedModel

MESSAGES = ["I was charged twice", "Where is my parcel? Urgent!", "How do I change my password?", "Colis non reçu"]
RUN = 'batch run tickets.csv --template "Sort this ticket: {Message}" --id-column Ticket --out sorted.csv'


class Provider:
    """Reads French only when it is told to, and drops off the network halfway."""

    def __init__(self, rows: int) -> None:
        self.halfway, self.back, self.answers, self.rows = threading.Event(), threading.Event(), 0, rows

    def __call__(self, request: Request) -> str | Failure:
        if self.answers >= self.rows // 2 and not self.back.is_set():
            self.halfway.set()
            return Failure(503, "The network is down.")
        self.answers += 1
        text = request.prompt.lower()
        shipping = "parcel" in text or ("colis" in text and "french" in text)
        team = "billing" if "charged" in text else "shipping" if shipping else "other"
        return json.dumps({"team": team, "urgent": "urgent" in text})


def main(rows: int, folder: Path) -> None:
    with (folder / "tickets.csv").open("w", encoding="cp1252", newline="") as file:  # As Excel saves it in Europe.
        table = csv.writer(file, delimiter=";")
        table.writerows([["Support export"], [], ["Ticket", "Message"]])
        table.writerows([f"{n:06}", MESSAGES[n % 4]] for n in range(rows))
    with ScriptedModel(provider := Provider(rows), record=False) as model:
        environment = {
            **os.environ,
            **dict.fromkeys(["COVEY_URL", "COVEY_DATABASE_URL", "COVEY_REDIS_URL", "COVEY_DATA_DIR"], ""),
            "COVEY_CONFIG": str(Path(__file__).with_name("covey.toml").resolve()),
            "SCRIPTED_MODEL_URL": model.url,
        }

        def covey(why: str, command: str) -> subprocess.Popen[str]:
            print(f"\n# {why}\n$ covey {command}", flush=True)
            arguments = [sys.executable, "-m", "covey_cli", *shlex.split(command)]
            pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}  # A terminal would be asked to confirm.
            return subprocess.Popen(arguments, cwd=folder, env=environment, text=True, **pipes)

        def finish(process: subprocess.Popen[str], status: int = 0) -> str:
            print(output := process.communicate()[0], end="", flush=True)
            if process.returncode != status:
                sys.exit(f"The command ended with status {process.returncode}.")
            return output

        sample = finish(covey("Try twenty rows.", f"{RUN} --limit 20"))
        night = covey("Start the rest. Halfway, the network goes, and you press Ctrl-C.", f"{RUN} --budget 300")
        while not provider.halfway.wait(1) and night.poll() is None:
            pass
        night.send_signal(signal.SIGINT)
        finish(night, 130)
        provider.back.set()
        finish(covey("The same command goes on from there.", f"{RUN} --budget 300"))
        print(f"The provider has given {provider.answers:,} answers for {rows:,} rows.")
        [batch_id] = set(re.findall(r"batch_\w+", sample))
        better = '--template "Sort this ticket, which may be in French: {Message}"'
        finish(covey("Redo two rows with a better prompt.", f"batch retry {batch_id} --ids 000003,000007 {better}"))
        finish(covey("Hand on a spreadsheet.", f"batch export {batch_id} --out sorted.xlsx"))
    print(f"See {folder / 'sorted.xlsx'}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 2000, Path(sys.argv[2] if sys.argv[2:] else tempfile.mkdtemp()))
