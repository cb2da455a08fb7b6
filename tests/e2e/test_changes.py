"""--patch and --changes."""

import os
import shutil
import subprocess

import pytest
from support import eventually

FILES = {
    "same": b"1\n",
    "edited": b"aa\r\n",
    "gone": b"3\n",
    "run.sh": b"",
    "sub/é -x": b"4\n",
    ".gitignore": b"*.log\n",
}
FILES |= {"kept.log": b"5\n", ".gitattributes": b"* text=auto\n", ".git/config": b"", "sub/.git/HEAD": b"x\n"}
WORK = """set -e; touch -r edited /tmp/time; printf 'bb\\r\\n' >edited; touch -r /tmp/time edited
    rm gone; chmod +x run.sh; echo 6 >>'sub/é -x'; echo 7 >>kept.log; echo 8 >new.log
    mkdir new; printf '\\0\\1' >new/binary; ln -s /etc/passwd bad
    mkdir new/.git; echo x | tee new/.git/config >.git/config; echo x >/workspace/out/artifact"""
CHANGED = {"edited": b"bb\r\n", "run.sh": b"", "sub/é -x": b"4\n6\n", "kept.log": b"5\n7\n", "new/binary": b"\0\1"}


def contents(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and not path.is_symlink()
    }


@pytest.fixture
def repo(sandmoat):
    for name, data in FILES.items():
        (path := sandmoat.folder / "repo" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    (sandmoat.folder / "repo/link").symlink_to("same")
    return sandmoat.folder / "repo"


@pytest.mark.parametrize(("given", "enter"), [("repo", "cd repo"), ("repo:.", "true"), ("repo:a/b", "cd a/b")])
def test_the_changes_come_back_and_the_original_stays(sandmoat, repo, given, enter):
    (sandmoat.folder / "fix.patch").write_text("an older and longer patch\n" * 1000)
    result = sandmoat.sh(
        f"{enter}; {WORK}; exit 3", "--in", given, "--patch", "fix.patch", "--changes", "new", status=3
    )
    assert all(text in result.err for text in ("7 files have changed", "D gone", "A new/binary", "A bad", "new.log"))
    assert (contents(repo), contents(sandmoat.folder / "new")) == (FILES, CHANGED)

    shutil.rmtree(repo / ".git")
    subprocess.run(["git", "apply", "../fix.patch"], cwd=repo, check=True, capture_output=True)
    assert contents(repo) == {
        name: data for name, data in (FILES | CHANGED).items() if name not in ("gone", ".git/config")
    }
    assert (os.access(repo / "run.sh", os.X_OK), (repo / "link").is_symlink()) == (True, True)


def test_several_inputs_keep_their_names_and_one_may_be_deleted(sandmoat, repo):
    flags = ["--in", "repo/sub", "--in", "repo/same:a/one", "--in", "repo/gone", "--changes", "new"]
    result = sandmoat.sh("echo 2 >a/one; echo 3 >sub/made; rm gone; echo 4 >elsewhere", *flags)
    assert contents(sandmoat.folder / "new") == {"a/one": b"2\n", "sub/made": b"3\n"}
    assert "D gone" in result.err


def test_what_cannot_come_back_costs_no_other_change_and_is_no_deletion(sandmoat, repo):
    script = "cd repo; echo 2 >same; rm gone link; echo real >link; mv edited e2; ln -s e2 edited; chmod 000 sub"
    result = sandmoat.sh(script, "--in", "repo", "--patch", "fix.patch", status=125)
    assert all(text in result.err for text in ("could not be saved", "sub: Permission denied"))
    shutil.rmtree(repo / ".git")
    before = contents(repo)
    subprocess.run(["git", "apply", "../fix.patch"], cwd=repo, check=True, capture_output=True)
    del before["gone"], before["edited"]
    assert contents(repo) == before | {"same": b"2\n", "e2": FILES["edited"], "link": b"real\n"}
    assert os.readlink(repo / "edited") == "e2"


def test_an_edit_that_the_caller_makes_meanwhile_is_not_undone(sandmoat, repo):
    process = sandmoat.start(
        "run", "--in", "repo", "--patch", "fix.patch", "--", "sh", "-c", "echo in; read _", stdin=subprocess.PIPE
    )
    eventually(process.stdout.readline)
    (repo / "same").write_text("mine\n")
    assert process.communicate(b"\n")[1] == b"sandmoat: 0 files have changed\n"
    assert (sandmoat.folder / "fix.patch").read_text() == ""


def test_a_wrong_place_is_refused_before_any_work(sandmoat, repo):
    for flags, cause in [
        (["--patch", "p"], "they need it"),
        (["--in", "repo", "--changes", "repo/."], "would write over repo"),
        (["--in", "repo", "--in", "repo/same:x", "--changes", "."], "would write over repo"),
        (["--in", "repo", "--patch", "nowhere/p"], "cannot write to nowhere/p"),
    ]:
        assert cause in sandmoat.fails("run", *flags, "--", "true")
    assert sandmoat.json("ls")["items"] == []
