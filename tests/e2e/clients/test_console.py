"""The console in headless Chromium. The screenshots go to `screenshots` in the build folder."""

import re

import pytest
from playwright.sync_api import expect, sync_playwright
from scripted_model import bash, worded
from support import BUILD, Run, eventually
from test_opencode import serve

HTML = "<img src=x onerror=alert(1)><h1 id=injected>"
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
    for name in ("tsconfig.json", "index.html", "..%2Fnode-proxy.js", "absent.js"):
        server.request("GET", f"/console/{name}", key="", status=404)
