"""The README's commands, as they are written, and the manual's links.

`scripts/run` and `scripts/sandmoat` stand for the built program here; test_package.py runs the real ones in a clone.
"""

import re
import subprocess

import pytest
from outside import PUBLIC, SECRET
from scripted_model import provide, worded
from support import ROOT
from test_tools import make_wheel

FIRST, FILES, PACKAGES, AGENT, LASTING = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.S)


def follow(sandmoat, block, **env):
    (scripts := sandmoat.folder / "scripts").mkdir(exist_ok=True)
    for name, command in {"run": "run", "sandmoat": ""}.items():
        (scripts / name).write_text(f'#!/bin/sh\nexec "{sandmoat.program}" {command} "$@"\n')
        (scripts / name).chmod(0o755)
    options = {"cwd": sandmoat.folder, "env": sandmoat.env | env, "stdin": subprocess.DEVNULL, "timeout": 120}
    done = subprocess.run(["sh", "-ec", block], capture_output=True, text=True, **options)
    assert done.returncode == 0, done
    return done.stdout


def test_the_readmes_first_commands(sandmoat):
    assert follow(sandmoat, FIRST.removesuffix("scripts/test\n")) == "42\n"
    assert follow(sandmoat, FILES) == "42\n"
    sandmoat.serve()
    assert follow(sandmoat, LASTING).startswith("3 sales.csv\n")


def test_the_readmes_package_comes_from_a_scripted_index(sandmoat, outside):
    for host in ("pypi.org", "files.pythonhosted.org"):
        outside.resolve(host, PUBLIC)
    link = '<a href="https://files.pythonhosted.org/six-99-py3-none-any.whl">six</a>'
    outside.routes["/simple/six/"] = lambda handler, request: handler.reply(link, content_type="text/html")
    outside.routes["/six-99"] = lambda handler, request: handler.reply(make_wheel("six", 99))
    outside.configure('[templates.default]\nenv.PIP_IGNORE_INSTALLED = "1"')  # The machine may have it.
    assert "Successfully installed six-99" in follow(sandmoat, PACKAGES)


@pytest.mark.agent
def test_the_readmes_agent_works_with_a_scripted_model(sandmoat, outside):
    provide(outside)
    outside.resolve("api.anthropic.com", PUBLIC)
    worded("make the tests pass", {"tool": "write", "filePath": "/workspace/repo/fixed", "content": "yes\n"})
    (sandmoat.folder / "repo").mkdir()
    follow(sandmoat, AGENT, ANTHROPIC_API_KEY=SECRET, SSL_CERT_FILE=str(outside.certificates / "ca.pem"))
    assert "+yes" in (sandmoat.folder / "fix.patch").read_text()


def test_every_link_leads_to_a_file_and_a_heading():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name} links to {file}"
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", one).replace(" ", "-") for one in headings], (
                f"{page.name}: {anchor}"
            )
