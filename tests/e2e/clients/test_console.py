"""The console in headless Chromium. The screenshots go to `screenshots` in the build folder."""

import re

import pytest
from flaky import Flaky
from playwright.sync_api import expect, sync_playwright
from scripted_model import bash, script, worded
from sign_on import log_in
from support import BUILD, Run, eventually
from test_opencode import serve

HTML = "<img src=x onerror=alert(1)><h1 id=injected>"
# Waits for a text in an approval, and gives whether a click on Approve would reach that button at that instant.
ON_APPEARING = """(main, text) => new Promise((done) => {
    const look = () => {
        const button = main.querySelector(".ask")?.textContent.includes(text) && main.querySelector(".ask .primary");
        if (button) done(getComputedStyle(button).pointerEvents !== "none");
    };
    new MutationObserver(look).observe(main, { subtree: true, childList: true });
    look();
})"""
expect.set_options(timeout=60_000)


@pytest.fixture
def page():
    """No page may run a stranger's script, break its policy, or ask for anything from elsewhere."""
    trouble = []
    with sync_playwright() as playwright:
        nowhere = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path="/usr/bin/chromium", args=[nowhere])
        opened = browser.new_page(viewport={"width": 1280, "height": 900})
        opened.set_default_timeout(60_000)
        opened.on("pageerror", lambda error: trouble.append(error))
        opened.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        opened.on("console", lambda line: "Content Security Policy" in line.text and trouble.append(line.text))
        opened.on("request", lambda one: re.match("(blob:)?http://127.0.0.1:", one.url) or trouble.append(one.url))
        yield opened
        browser.close()
    assert trouble == []


def sign_in(page, server, key=None):
    page.goto(server.url)
    page.get_by_label("Key").fill(key or server.key)
    page.keyboard.press("Enter")


def press(page, name):
    """Reaches a button or a link by the Tab key alone."""
    control = page.get_by_role("button", name=name, exact=True).or_(page.get_by_role("link", name=name, exact=True))
    expect(control).to_be_visible()
    for _ in range(80):
        if control.evaluate("control => control === document.activeElement"):
            return page.keyboard.press("Enter")
        page.keyboard.press("Shift+Tab")
    raise AssertionError(f"the keyboard does not reach {name}")


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def photograph(page, name):
    assert page.locator("main img, #injected").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), "the page is wider than its window"
    page.screenshot(path=BUILD / f"screenshots/{name}.png", full_page=True)


def test_a_person_starts_a_run_approves_a_tool_allows_a_host_and_ends_it(page, outside):
    server = serve(outside, pool=True)
    sign_in(page, server)
    expect(region(page, "Warm pools")).to_contain_text("1 of 1")
    press(page, "New run")
    page.get_by_label("Task").fill("Summarise the release notes")
    page.get_by_label("Tool policy").fill("bash=ask")
    page.get_by_label("First prompt").fill(worded("Can you summarise a release?", {"say": "Yes. Where are its notes?"}))
    photograph(page, "new-run")
    press(page, "Start run")
    expect(region(page, "Conversation")).to_contain_text("Where are its notes?")
    run = Run(server, server.get("/v1/runs")["items"][0])

    fetch = bash("curl -fsS http://b.test/notes") | {"description": "Fetch the notes"}
    page.get_by_label("Prompt").fill(worded("They are at http://b.test/notes.", fetch, fetch))
    press(page, "Send")
    expect(region(page, "Approval")).to_contain_text("curl -fsS http://b.test/notes")
    press(page, "Approve")
    expect(page.get_by_label("Refused")).to_contain_text("b.test")
    expect(region(page, "Approval")).to_be_visible()
    photograph(page, "run")
    press(page, "Allow b.test")
    expect(page.get_by_label("Refused")).to_contain_text("now allowed")
    assert page.evaluate("document.activeElement.tagName") == "H2", "the focus is not lost"
    press(page, "Approve")
    expect(page.get_by_role("log").locator("> pre").last).to_have_text("hello")
    expect(region(page, "Usage")).to_contain_text(re.compile(r"[1-9]\d+ in"))

    press(page, "End run")
    press(page, "End it")
    expect(region(page, "Timeline")).to_contain_text(re.compile("bound.*ready.*running.*revoked.*deleted"))
    assert (run.get()["end_reason"], run.get()["allow"]) == ("requested", [{"host": "b.test"}])
    page.emulate_media(color_scheme="dark")
    page.set_viewport_size({"width": 420, "height": 800})
    photograph(page, "ended-narrow-dark")


def test_a_host_waits_for_its_answer_beyond_the_end_of_a_turn(page, outside):
    server = outside.serve()
    run = server.create(ask_hosts=True)
    fetch = run.spawn("curl -fsS https://a.test/")
    sign_in(page, server)
    press(page, run.id)
    question = page.get_by_role("region", name="Approval")
    expect(question).to_contain_text("a.test:443")
    run.prompt("echo $((6 * 7))")
    run.reaches("idle")
    page.reload()
    expect(page.get_by_text("42", exact=True).first).to_be_visible()
    question.get_by_role("button", name="Approve").click()
    assert run.get(fetch + "?wait=true")["exit_code"] == 0
    expect(question).to_have_count(0)


def test_one_gesture_approves_one_call(page, outside):
    server = serve(outside)
    run = server.create(tools={"bash": "ask"})
    run.prompt(script(*[bash(f"echo call{index}") for index in range(5)]))
    sign_in(page, server)
    press(page, run.id)
    approve = page.get_by_role("button", name="Approve")

    def still_waits(index):
        page.wait_for_timeout(300)
        [waiting] = run.get("/approvals")["items"]
        return f"call{index}" in waiting["input"]

    def shows(index):
        """Returns as soon as that call is on the page, and not at Playwright's next look."""
        page.locator("main").evaluate(ON_APPEARING, f"call{index}")

    # The second half of a double click, however late it comes.
    approve.click()
    shows(1)
    approve.hover()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    assert still_waits(1)

    # A second click, aimed at the call that was there a moment ago.
    pressed = f"main => (main.querySelector('.ask .primary').click(), ({ON_APPEARING})(main, 'call2'))"
    assert page.locator("main").evaluate(pressed) is False, "the new button takes a click at once"

    approve.focus()
    page.keyboard.down("Enter")
    shows(3)
    approve.focus()
    page.keyboard.down("Enter")
    page.keyboard.up("Enter")
    assert still_waits(3)
    approve.click()
    shows(4)


def test_a_button_that_has_moved_or_appeared_under_the_pointer_waits(page, server, run):
    sign_in(page, server)
    press(page, run.id)
    run.exec("curl -s http://a.test")
    page.get_by_role("button", name="Allow a.test").hover()
    moved = """button => new Promise((done) => {
        button.closest("ul").before(document.createElement("textarea"));
        queueMicrotask(() => done(getComputedStyle(button).pointerEvents));
    })"""
    assert page.get_by_role("button", name="Allow a.test").evaluate(moved) == "none"
    opened = """async (button) => {
        await button.click();
        return getComputedStyle(document.querySelector("dialog .bad")).pointerEvents;
    }"""
    assert page.get_by_role("button", name="End run").evaluate(opened) == "none"
    page.get_by_role("button", name="End it").click()
    run.reaches("deleted")


@pytest.mark.parametrize("seed", [1, 2])
def test_nothing_is_lost_or_repeated_through_a_relay_that_cuts_connections(page, sandmoat, seed):
    server = sandmoat.serve('plugins.services = ["drive"]')
    with Flaky(server, seed, chance=0) as relay:
        page.goto(relay.url)
        page.get_by_label("Key").fill(server.key)
        relay.chance = 0.3
        for request in (b"POST /v1/runs HTTP", b"/prompts HTTP", b"/processes HTTP", b"/stdin", b"/stdin"):
            relay.cut(request)
        for size in (300, 900, 2000):
            relay.cut(b"/events?", size)
            relay.cut(b"/stdout?", size)
        page.keyboard.press("Enter")
        press(page, "New run")
        page.get_by_label("First prompt").fill("echo said$((0))")
        press(page, "Start run")
        for index in range(1, 4):
            expect(page.get_by_label("Prompt", exact=True)).to_have_value("")
            page.get_by_label("Prompt", exact=True).fill(f"echo said$(({index}))")
            press(page, "Send")
        expect(page.get_by_role("log").locator("> pre:not(.prompt)")).to_have_text([f"said{n}\n" for n in range(4)])
        [run] = [Run(server, one) for one in server.get("/v1/runs")["items"]]
        assert len(run.events("turn.queued")) == 4

        press(page, "Open a terminal")
        expect(page.locator(".screen")).to_contain_text("$")
        page.keyboard.type("seq -f line%g 900; echo über >>typed; exit\n", delay=10)
        expect(page.get_by_text("The shell has ended.")).to_be_visible()
        expect(page.locator(".screen")).to_contain_text("line900")
        assert re.findall(r"line(\d+)", page.locator(".screen").inner_text()) == [str(n) for n in range(1, 901)]
        assert run.sh("cat typed") == "über\n"
        assert [event["data"]["terminal"] for event in run.events("command.started")].count(True) == 1

        # A look for the old file that fails is not taken to mean that there is none.
        server.request("PUT", "/v1/projects/default/drive/file", b"old")
        press(page, "Drive")
        relay.refuse(b"HEAD /v1/", 503)
        with page.expect_file_chooser() as chooser:
            press(page, "Upload")
        data = bytes(range(256)) * 1000
        chooser.value.set_files({"name": "file", "mimeType": "text/plain", "buffer": data})
        press(page, "Replace it")
        expect(page.get_by_role("button", name="Upload")).to_have_attribute("aria-busy", "false")
        with page.expect_download() as download:
            press(page, "Download file")
        assert download.value.path().read_bytes() == data
        expect(page.get_by_role("alert")).to_be_hidden()
        assert relay.faults > 10


def test_a_form_that_is_sent_again_after_its_prompt_failed_makes_no_second_run(page, server):
    with Flaky(server) as relay:
        page.goto(relay.url)
        page.get_by_label("Key").fill(server.key)
        page.keyboard.press("Enter")
        press(page, "New run")
        page.get_by_label("First prompt").fill("echo once")
        relay.refuse(b"/prompts HTTP", 503, "unavailable")
        press(page, "Start run")
        expect(page.get_by_role("alert")).to_contain_text("the relay says no")
        press(page, "Start run")
        expect(page.get_by_role("log")).to_contain_text("once")
    assert len(server.get("/v1/runs")["items"]) == 1


def test_what_a_sandbox_says_or_names_stays_text(page, sandmoat):
    server = sandmoat.serve('plugins.services = ["drive"]')
    sign_in(page, server)
    expect(page.get_by_text("No runs to show.")).to_be_visible()
    run = server.create(task=HTML + "x" * 300, drive="write", env={"HTML": HTML})
    run.get(run.prompt(r'printf "%s \342\200\256end" "$HTML"; echo "$HTML" >"$HTML"') + "?wait=true")
    run.sh('rclone copy . "drive:$HTML" --exclude "out/**"')
    expect(page.get_by_role("cell", name=HTML)).to_be_visible()
    photograph(page, "runs")
    press(page, run.id)
    expect(page.get_by_role("log")).to_contain_text(HTML + r" \u{202e}end")

    press(page, "Open a terminal")
    expect(page.locator(".screen")).to_contain_text("$")
    page.keyboard.type("ls --color; printf '\\033[31m%d\\033[0m\\n' $((6 * 7))\n")
    expect(page.locator(".screen")).to_contain_text(re.compile(re.escape(HTML) + ".*42"))
    photograph(page, "terminal")
    press(page, "Drive")
    eventually(lambda: not any(one["running"] for one in run.get("/processes")["items"] if one["terminal"]))

    press(page, HTML + "/")
    with page.expect_download() as download:
        press(page, f"Download {HTML}")
    assert download.value.path().read_text() == HTML + "\n"
    photograph(page, "drive")
    assert "TrustedHTML" in page.evaluate("try { document.body.innerHTML = '' } catch (error) { error.message }")


def test_it_needs_a_key_and_shows_a_project_its_own_alone(page, server, run):
    server.post("/v1/projects", {"id": "red", "ceiling": {"templates": ["default"]}})
    key = server.post("/v1/projects/red/keys", {})
    sign_in(page, server, "wrong")
    expect(page.get_by_role("alert")).to_contain_text("does not know this key")
    photograph(page, "sign-in")
    sign_in(page, server, key["key"])
    expect(page.get_by_text("No runs to show.")).to_be_visible()
    press(page, "New run")
    page.get_by_label("Allowed hosts").fill("a.test")
    press(page, "Start run")
    expect(page.get_by_role("alert")).to_contain_text("a.test")
    server.request("DELETE", f"/v1/projects/red/keys/{key['id']}")
    expect(page.get_by_label("Key")).to_be_visible()
    for name in ("tsconfig.json", "index.html", "..%2Fopenapi.json", "absent.js"):
        server.request("GET", f"/console/{name}", key="", status=404)


def test_a_person_signs_in_through_the_provider_in_the_console_and_the_command_line(page, sandmoat, oidc):
    oidc.restart(life=3)
    server = sandmoat.serve(oidc.config())

    def say_name(name):
        page.get_by_label("Name").fill(name)
        page.get_by_role("button", name="Go").click()

    def confirm(url, name):
        page.goto(url)
        page.get_by_role("button", name="Continue").click()
        say_name(name)
        expect(page.locator("body")).to_have_text("You are signed in.")

    page.goto(server.url + "/?code=planted&state=planted")
    expect(page.get_by_role("alert")).to_have_text("That sign-in did not begin in this tab.")
    press(page, "Continue with single sign-on")
    say_name("mallory")
    expect(page.get_by_role("alert")).to_have_text("no rule gives user:mallory a role")
    photograph(page, "sign-in")

    page.context.clear_cookies()
    run = server.create(project="red", task="Already there")
    page.goto(f"{server.url}/#/runs/{run.id}")
    press(page, "Continue with single sign-on")
    say_name("alice")
    expect(page.get_by_role("heading", level=1)).to_have_text(run.id)
    assert page.url == f"{server.url}/#/runs/{run.id}" and "code_challenge_method=S256" in oidc.log.read_text()
    first = page.evaluate("sessionStorage.getItem('key')")
    eventually(lambda: server.open("GET", "/v1/runs", key=first).status == 401)
    press(page, "Runs")
    press(page, "New run")
    page.get_by_label("Task").fill("From the console")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_contain_text("run-")

    page.context.clear_cookies()
    assert log_in(sandmoat, "alice", confirm=confirm)[0] == 0
    sandmoat("create")
    assert [run["created_by"] for run in server.get("/v1/runs")["items"]] == ["user:alice@example.com"] * 2 + ["admin"]
    assert len(server.get("/v1/events?type=auth.signed_in")["items"]) == 2
