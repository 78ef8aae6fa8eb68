"""The dashboard in headless Chromium."""

import csv
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from covey.testing import Call, Failure
from tests.harness.project import Hold, fan_out, steps

expect.set_options(timeout=30_000)

HOSTILE = (
    "\"'></pre></title></textarea><script>window.hit=1</script><img class=planted src=x onerror=window.hit=1>"
    "<a class=planted href=javascript:window.hit=1>{{ 7*7 }}"
)


@pytest.fixture(scope="module")
def browser():
    # With none of these on PATH, Playwright looks for a download of its own.
    found = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def open_page(browser, site):
    """Every page must keep to its policy, raise no error, and load nothing from elsewhere."""
    contexts, troubles = [], []

    def open_(signed_in=True, **options):
        contexts.append(context := browser.new_context(base_url=site.url, **options))
        page = context.new_page()
        page.on("pageerror", troubles.append)
        page.on("console", lambda m: re.search("Content Security|Trusted", m.text) and troubles.append(m.text))
        page.on("request", lambda request: request.url.startswith(site.url) or troubles.append(request.url))
        if signed_in:
            page.goto(site.http.post("/v1/sign-in-links").json()["url"])
        return page

    yield open_
    for context in contexts:
        context.close()
    assert troubles == []


@pytest.fixture
def page(open_page):
    return open_page()


def test_signing_in_by_keyboard_leads_to_the_page_that_was_asked_for_and_scripts_cannot_read_the_cookie(
    open_page, site
):
    page = open_page(signed_in=False)
    page.goto("/costs?by=model")
    expect(page.get_by_label("API key")).to_be_focused()
    page.keyboard.type("wrong\n")
    expect(page.get_by_role("alert")).to_contain_text("not valid")
    expect(page.get_by_label("API key")).to_be_focused()
    page.keyboard.type(f"{site.api_key}\n")
    expect(page).to_have_url("/costs?by=model")
    [cookie] = page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"], page.evaluate("document.cookie")) == (True, "Lax", "")
    page.keyboard.press("Tab")
    expect(page.get_by_role("link", name="Skip to content")).to_be_focused()
    page.get_by_role("button", name="Sign out").press("Enter")
    expect(page).to_have_url("/sign-in")


def test_an_open_page_goes_to_sign_in_when_its_key_is_revoked(open_page, site, new_key):
    page, key = open_page(signed_in=False), new_key("acme")
    page.goto("/inbox")
    page.get_by_label("API key").fill(key["key"])
    page.keyboard.press("Enter")
    expect(page.get_by_text("Nothing is waiting for you.")).to_be_visible()
    site.http.delete(f"/v1/keys/{key['id']}").raise_for_status()
    expect(page.get_by_label("API key")).to_be_visible()


def test_a_fan_out_is_followed_live_and_what_is_unfolded_or_focused_stays_so(page, site, model):
    start, slow = Hold(), Hold()
    answers = {
        "quick": lambda: "a quick answer",
        "slow": lambda: slow.then("a slow answer"),
        "bad": lambda: Failure(400),
    }
    first = lambda request: "all done" if request.turn else start.then(fan_out(*answers))  # noqa: E731
    model.script = lambda request: answers[request.prompt]() if request.prompt in answers else first(request)
    page.goto("/runs/new")
    page.get_by_label("Task").fill("Ask three")
    page.get_by_role("button", name="Start run").click()
    expect(page.locator("#stats")).to_contain_text("Running")
    page.evaluate("window.neverReloaded = true")
    start.release()
    expect(page.locator("#timeline .status")).to_have_text(["Waiting", "Succeeded", "Running", "Failed"])
    subagent = page.locator(".call", has_text="fan_out").locator("details[data-src]", has_text="slow")
    subagent.locator("summary").press("Enter")
    expect(subagent.locator(".transcript")).to_contain_text("Running")
    slow.release()
    expect(page.locator("#output")).to_contain_text("all done")
    expect(subagent.get_by_text("a slow answer")).to_be_visible()
    expect(subagent.locator("summary")).to_be_focused()
    expect(page.locator("#node-" + (run_id := page.url.rpartition("/")[2]))).to_contain_text("Succeeded")
    shown = [float(text.lstrip("$")) for text in page.locator("#timeline tbody td:last-child").all_inner_texts()]
    runs = [site.client.get(run_id), *site.client.children(run_id)]
    assert shown == pytest.approx([float(run.cost_usd) for run in runs], rel=0.05)
    assert page.evaluate("window.neverReloaded")


def test_a_run_is_cancelled_only_after_a_confirmation_and_can_be_retried(page, site, model):
    hold = Hold()
    model.script = lambda _: hold.then("at last")
    page.goto(f"/runs/{(run := site.client.submit('wait')).id}")
    asked = []
    page.on(
        "dialog",
        lambda dialog: (
            asked.append(site.client.get(run.id).status.final) or (dialog.accept() if asked[1:] else dialog.dismiss())
        ),
    )
    for _ in range(2):
        page.get_by_role("button", name="Cancel run").click()
    expect(page.get_by_role("status")).to_have_text("Cancelled.")
    assert (asked, site.client.get(run.id).status) == ([False, False], "cancelled")
    hold.release()
    page.get_by_role("button", name="Retry").click()
    expect(page.locator("#output")).to_contain_text("at last")


def test_approvals_arrive_live_without_disturbing_a_reason_that_is_being_typed(page, site, model):
    model.script = steps(Call("add", {"a": 20, "b": 22}))
    denied = site.client.run("first", agent="careful")
    page.goto("/inbox")
    page.get_by_label("Reason").press_sequentially("Not ")
    approved = site.client.run("second", agent="careful")
    card = page.get_by_role("article").filter(has_text="second")
    expect(card).to_contain_text('"b": 22')
    expect(page).to_have_title("(2) Inbox · Covey")
    page.keyboard.type("today\n")
    expect(page.get_by_role("article")).to_have_count(1)
    card.get_by_role("button", name="Approve").press("Enter")
    expect(page.get_by_text("Nothing is waiting for you.")).to_be_visible()
    assert site.client.wait(approved.id).output == '["42"]'
    assert "Not today" in site.client.wait(denied.id).output


def test_an_approval_that_comes_too_late_is_still_shown_as_refused_once_its_card_is_gone(page, site, model):
    model.script = steps(Call("add", {"a": 1, "b": 2}))
    [wait] = site.client.run("go", agent="careful").waits
    page.goto("/inbox")
    page.route("**/waits/*", lambda route: site.client.deny(wait.id) and route.continue_())
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_text("Nothing is waiting for you.")).to_be_visible()
    expect(page.get_by_role("alert")).to_contain_text("closed already: denied")


def test_a_question_gets_a_form_that_keeps_a_wrong_answer_and_says_what_is_wrong(page, site, model):
    model.script = steps(Call("asking__quote"))
    run = site.client.run("How much?", agent="curious")
    page.goto("/inbox")
    expect(page.get_by_role("article")).to_contain_text("How many seats?")
    page.get_by_label("Count").fill("2.5")
    page.get_by_role("button", name="Answer").click()
    expect(page.get_by_role("alert")).to_contain_text("integer")
    expect(page.get_by_label("Count")).to_have_value("2.5")
    page.get_by_label("Count").fill("3")
    page.get_by_label("Count").press("Enter")
    expect(page.get_by_role("status")).to_have_text("Answer sent.")
    assert site.client.wait(run.id).output == '["30 dollars"]'


def test_a_batch_is_uploaded_topped_up_retried_and_exported(page, site, model, tmp_path):
    (table := tmp_path / "firms.csv").write_text("id,Name\n" + "".join(f"f{n},Firm {n}\n" for n in range(6)))
    model.script = lambda request: (
        Failure(400, "no such firm") if request.prompt[-1] in "14" else request.prompt.upper()
    )
    page.goto("/batches/new")
    page.locator("input[type=file]").set_input_files(table)
    page.get_by_label("Prompt").fill("Look at\n{Nmae}")
    page.get_by_label("Budget").fill("0.001")
    page.get_by_role("button", name="Start batch").click()
    expect(page.get_by_role("alert")).to_contain_text("There is no column 'Nmae'")
    page.get_by_label("Prompt").fill("Look at\n{Name}")  # The file is still chosen.
    page.get_by_role("button", name="Start batch").click()
    expect(page.get_by_text("Waiting for a person: budget")).to_be_visible()
    page.get_by_role("button", name="Pause").click()
    expect(page.locator("#progress")).to_contain_text("Paused")
    page.get_by_label("New cap").fill("5")
    page.get_by_role("button", name="Top up").click()
    expect(page.locator("#spend")).to_contain_text("of a budget of $5.00")
    page.get_by_role("button", name="Resume").click()
    expect(page.locator("#progress")).to_contain_text("Completed")
    expect(page.locator("#causes tbody tr")).to_have_text([re.compile(r"model_rejected\s*2 rows.*no such firm")])
    page.locator("#causes").get_by_role("link").click()
    expect(page.locator("#results tbody tr td:first-child")).to_have_text(["f1", "f4"])
    model.script = lambda _: "found after all"
    page.locator("#row-1").get_by_role("button", name="Retry").click()
    page.get_by_role("button", name="Retry 1 row").click()
    expect(page.locator("#progress")).to_contain_text("6 succeeded")
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").click()
    with open(download.value.path(), encoding="utf-8-sig", newline="") as file:
        outputs = [row["output"] for row in csv.DictReader(file)]
    assert outputs == ["found after all" if n in (1, 4) else f"LOOK AT\nFIRM {n}" for n in range(6)]


@pytest.fixture
def hostile_pages(site, model):
    """Paths of pages that each show `HOSTILE`, from users, models and tools."""

    def script(request):
        if request.prompt.endswith("fail"):
            return Failure(400, HOSTILE)
        echo = Call("repeat", {"text": HOSTILE, "times": 1})
        if request.prompt.endswith("tree") and not request.turn:
            return [echo, Call(HOSTILE), fan_out(f"{HOSTILE} fail", HOSTILE)]
        return echo if request.prompt.endswith("ask") else HOSTILE

    model.script, client = script, site.client
    run = client.run(f"{HOSTILE} tree", user=HOSTILE, metadata={HOSTILE: HOSTILE})
    client.run(f"{HOSTILE} fail")
    client.run(f"{HOSTILE} ask", agent="careful", user=HOSTILE)
    rows = [{"id": HOSTILE, "<i class=planted>": HOSTILE}, {"id": "2", "<i class=planted>": "fail"}]
    batch = client.wait_batch(client.submit_batch(rows, template="{<i class=planted>}", name=HOSTILE).id)
    schedule = client.set_schedule(HOSTILE.replace("/", ""), "0 0 1 1 *", HOSTILE, user=HOSTILE)
    return [
        *("/", "/runs", "/batches", "/inbox", "/schedules", "/costs?by=user", f"/runs/{run.id}/events/2"),
        *(f"/batches/{batch.id}", f"/schedules/{schedule.id}", f"/connections?user={HOSTILE}"),
        *(f"/runs/{HOSTILE.replace('/', '')}", f"/runs/{run.id}"),
    ]


def test_hostile_text_stays_text_even_without_the_policy_and_fits_a_phone(open_page, hostile_pages):
    page = open_page(bypass_csp=True, viewport={"width": 360, "height": 640})
    for path in hostile_pages:
        page.goto(path)
        if path == hostile_pages[-1]:
            page.locator("details[data-src] > summary").last.click()
            expect(page.locator("[data-slot] .reply pre")).to_have_text(HOSTILE)
            expect(page.locator("#output pre")).to_have_text(HOSTILE)
        assert "'><" in page.locator("main").text_content(), path
        assert page.locator(".planted, body script").count() == 0, path
        assert page.evaluate("[window.hit, document.documentElement.scrollWidth]") == [None, 360], path


def test_the_policy_would_stop_markup_that_got_through_and_colours_follow_the_system(open_page):
    page = open_page().context.new_page()  # One whose complaints are not counted.
    page.goto("/")
    assert "TrustedHTML" in page.evaluate("try { document.body.innerHTML = '<p>' } catch (error) { error.message }")
    page.evaluate("document.body.setAttribute('style', 'display: none')")
    expect(page.locator("body")).to_be_visible()

    def brightness(scheme):
        page.emulate_media(color_scheme=scheme)
        return int(re.search(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0])

    assert brightness("dark") < 50 < 200 < brightness("light")


def test_a_page_says_when_covey_does_not_answer_and_recovers(page):
    page.goto("/inbox")
    page.context.set_offline(True)
    expect(page.get_by_role("status")).to_contain_text("not answering")
    page.context.set_offline(False)
    expect(page.get_by_role("status")).to_be_empty()
