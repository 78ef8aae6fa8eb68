"""A week of morning digests: `python examples/digest/demo.py [USERS]`. A script plays the model."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from world import Backend, MailApp, consent

from covey import Client, Run
from covey.keys import new_api_key
from covey.testing import Call, Failure, Request, ScriptedModel

ZONES = ["Europe/Berlin", "America/New_York", "Asia/Kolkata", "Australia/Sydney"]
PROMPT = "It is {scheduled_at}. Post a digest of my mail since {last_success_at}."
NEWS, INVITATION, POISON = "Two newsletters.", "Lunch on Friday?", "An attachment that the provider refuses."


def model(request: Request) -> str | Call | Failure:
    if not request.results:
        return Call("mail__inbox")
    if (mail := request.results[0]) == POISON:
        return Failure(400, "The request holds content that cannot be read.")
    moves = [Call("mail__reply", {"text": "Yes, at noon."})] * (mail == INVITATION)
    moves += [Call("mail__post", {"to": "everyone", "text": f"Today: {mail}"})]
    return [*moves, "Posted."][request.turn - 1]


@contextmanager
def serving(**variables: str) -> Iterator[Client]:
    with tempfile.TemporaryDirectory() as folder, (log := Path(folder, "log")).open("w") as output:
        environment = {
            **{name: value for name, value in os.environ.items() if not name.startswith("COVEY_")},
            "COVEY_CONFIG": str(Path(__file__).with_name("covey.toml").resolve()),
            "COVEY_API_KEY": (key := new_api_key()),
            **variables,
        }
        command = [sys.executable, "-m", "covey_cli", "serve", "--port", "0"]
        with subprocess.Popen(command, cwd=folder, env=environment, stdout=output, stderr=output) as server:
            try:
                while not (ready := re.search(r"ready at (\S+)", log.read_text())):
                    if server.poll() is not None:
                        sys.exit(log.read_text())
                    time.sleep(0.1)
                yield Client(ready[1], key)
            finally:
                server.terminate()


def week(covey: Client, mail: MailApp, backend: Backend, pool: ThreadPoolExecutor) -> None:
    users = list(mail.inboxes)

    def sign_up(number: int, user: str) -> None:
        consent(user, covey.connect("mail", user=user).url)
        covey.set_schedule(
            f"digest-{user}",
            "0 8 * * mon-fri",
            PROMPT,
            timezone=ZONES[number % len(ZONES)],
            user=user,
            start_within="2h",
            budget_usd="0.25",
            monthly_budget_usd=3,
        )

    def morning(user: str) -> Run:
        """The demo does not wait for eight o'clock. Firing by hand follows the same rules."""
        firing = covey.run_schedule(f"digest-{user}")
        return covey.wait(str(firing.run_id))

    def report(when: str, runs: list[Run]) -> None:
        outcomes = Counter(f"waiting for {run.waits[0].kind}" if run.waits else str(run.status) for run in runs)
        print(f"{when:10}", ", ".join(f"{count} {what}" for what, count in sorted(outcomes.items())), flush=True)

    print(f"# {len(users)} users connect their mail, and each gets a schedule.", flush=True)
    list(pool.map(sign_up, range(len(users)), users))
    for schedule in covey.schedules(limit=len(ZONES)).data:
        print(f"{schedule.name}  08:00 in {schedule.timezone} is next on {schedule.next_at:%a at %H:%M} UTC")

    print("\n# One in ten revokes the token, one in ten is asked for a yes, and nobody answers all week.")
    for user in users[2::10]:
        mail.revoke(user)
    for day in ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday"):
        report(day, runs := list(pool.map(morning, users)))
    while covey.deliveries(status="pending", limit=1).data:
        time.sleep(0.1)

    print("\n# Each morning's run replaced the one that waited, and your backend has heard of everything.")
    print(f"{len(covey.waits(limit=1000).data)} waits are open.")
    print(f"{len(links := backend.events('connection.required'))} users were sent a link, once each.")
    for event in backend.events("schedule.paused"):
        print(f"{event['name']} is paused. {event['reason']['message']}")

    print("\n# On Friday evening they open Monday's link, and say yes.")
    list(pool.map(lambda event: consent(event["user"], event["url"]), links))
    for wait in backend.events("wait.opened"):
        if wait["kind"] == "approval" and any(run.id == wait["run_id"] for run in runs):
            covey.approve(wait["id"])
    report("Friday", [covey.wait(run.id) for run in runs])
    posts = [arguments["to"] == user for user, tool, arguments in mail.calls if tool == "post"]
    replies = sum(tool == "reply" for _, tool, _ in mail.calls)
    print(f"{len(posts)} digests, {sum(posts)} of them to their own user; {replies} replies.")
    print(f"The week cost ${covey.costs()[0].cost_usd:.2f}.")


def main(count: int) -> None:
    inboxes = {f"user{n:04}": POISON if n == 0 else INVITATION if n % 10 == 1 else NEWS for n in range(count)}
    with ScriptedModel(model, record=False) as scripted, MailApp(inboxes) as mail, Backend() as backend:
        around = {"MAIL_URL": mail.url, "BACKEND_URL": backend.origin, "BACKEND_SECRET": backend.secret}
        with serving(SCRIPTED_MODEL_URL=scripted.url, **around) as covey, ThreadPoolExecutor(16) as pool:
            week(covey, mail, backend, pool)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 50)
