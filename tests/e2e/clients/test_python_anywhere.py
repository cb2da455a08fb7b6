"""The Python client with files outside the workspace, links, linked repositories, and input of any size."""

import asyncio
import hashlib
import io
import os
import random
import re

import pytest
from repositories import forge_repositories, make_linked, make_repository, shell, state_of, write_files
from support import ROOT, MiB
from test_files_anywhere import FIRST_DOWNLOADS, KEPT, REFUSED, SECOND_DOWNLOAD, require_nothing_shown, used_destination

from sandmoat import (
    ApiError,
    Approval,
    AsyncSandmoat,
    ExecResult,
    SkippedFilesWarning,
    _git,
    _requests,
)


@pytest.fixture
def run(client):
    with client.run() as made:
        yield made


def test_files_by_absolute_path_and_in_the_home_folder(run, tmp_path):
    run.exec("printf chart >/tmp/chart.png; printf old >tool; chmod 755 tool; ln -s /workspace/tool /tmp/link")
    assert run.read("/tmp/chart.png") == b"chart" and "tmp" in [one.name for one in run.ls("/")]
    assert run.download("/tmp/link", tmp_path / "to")[0].read_text() == "old"
    run.write("/tmp/link", "echo new")
    run.write("~/.config/a", "a")
    write_files(tmp_path, {"folder/b": "b", "c": "c"})
    run.upload(tmp_path / "folder", "/tmp/")
    run.upload(tmp_path / "c", "~")
    assert run.exec("./tool; cat ~/.config/a /tmp/folder/b ~/c").stdout == "new\nabc"
    run.remove("~/.config")
    with pytest.raises(ApiError, match="Read-only"):
        run.write("/usr/x", "")


def test_a_listed_name_that_is_not_utf8_works_in_every_call(run, tmp_path):
    run.exec("""printf raw >"out/$(printf 'a\\377%%41')" """, check=True)
    [name] = [one.name for one in run.ls("out")]
    assert os.fsencode(name) == b"a\xff%41" and run.read(f"out/{name}") == b"raw"
    [saved] = run.download(f"out/{name}", tmp_path / "to")
    run.remove(f"out/{name}")
    run.upload(saved, "out/")
    assert run.artifacts() == {name: b"raw"}


@pytest.mark.parametrize("way", ["download", "save_artifacts"])
def test_a_link_is_saved_only_if_it_stays_within_what_is_copied(run, tmp_path, way):
    write_files(results := tmp_path / "results/out", {"mine": "mine"})
    (results / "theirs").symlink_to(tmp_path)
    before = state_of(results)
    links = "".join(f"; ln -s {target} {name}" for name, target in (KEPT | REFUSED).items())
    run.exec("cd out; mkdir v1; printf 1 >v1/file" + links, check=True)
    with pytest.warns(SkippedFilesWarning) as caught:
        run.download("out", results.parent) if way == "download" else run.save_artifacts(results)
    assert state_of(results) == before | KEPT | {"v1/file": (b"1", False)}
    assert {name.removeprefix("out/") for name in caught.pop(SkippedFilesWarning).message.skipped} == set(REFUSED)


@pytest.mark.parametrize("kind", ["worktree", "worktree of a bare repository", "submodule"])
def test_git_works_in_an_uploaded_work_tree_or_submodule(sandmoat, run, kind):
    source, look = make_linked(sandmoat, kind), "git status --short --branch; git log --format=%s"
    with pytest.warns(SkippedFilesWarning, match="only the credentials"):
        run.upload(source, "work")
    assert run.exec(f"{look}; grep -rl -e s3cr3t -e private .", cwd="work").stdout == shell(sandmoat, look, source)


def test_an_upload_keeps_an_inner_work_tree_linked_and_believes_no_forged_git_file(sandmoat, run):
    repo, private = make_repository(sandmoat, {"a": "1"}), make_repository(sandmoat, {"a": "1"}, "private")
    shell(sandmoat, f"git worktree add -q topic; mkdir forged; echo gitdir: {private}/.git >forged/.git", "repo")
    with pytest.warns(SkippedFilesWarning, match="forged/.git.*only its repository"):
        run.upload(repo)
    script = "git worktree prune && git -C topic branch --show-current && test -f forged/.git"
    assert run.exec(script, cwd="repo", check=True).stdout == "topic\n"


@pytest.mark.filterwarnings("ignore::sandmoat.SkippedFilesWarning")
def test_markers_that_a_sandbox_wrote_get_it_none_of_the_files_beside_them(sandmoat, run):
    sources = forge_repositories(sandmoat)
    for name, source in sources.items():
        run.upload(source, name)
    write_files(sandmoat.folder, {"work/common/config": "private"})
    run.upload(sources["common"], "again")
    assert run.exec("grep -rl private .; test -f plain/.git", check=True).stdout == ""


@pytest.mark.filterwarnings("ignore::sandmoat.SkippedFilesWarning")
@pytest.mark.parametrize("first", FIRST_DOWNLOADS)
def test_a_second_download_cannot_turn_a_link_of_the_first(run, tmp_path, first):
    results = used_destination(tmp_path)
    for script in (first, SECOND_DOWNLOAD):
        run.exec(f"cd out; {script}", check=True)
        run.save_artifacts(results)
    require_nothing_shown(results)


def test_upload_and_the_command_line_take_the_same_parts_of_a_repository():
    source = (ROOT / "cli/copy/linked_repository.cpp").read_text()
    lists = {name: re.findall('"(.*?)"', body) for name, body in re.findall(r"std::array (\w+)\{(.*?)\}", source, re.S)}
    assert lists == {
        name: list(getattr(_git, name.upper())) for name in ("shared_parts", "unshared_parts", "own_parts")
    }


@pytest.mark.parametrize("form", ["sync", "async"])
def test_exec_streams_a_large_input(server, run, form):
    def execute(*arguments, **options):
        async def in_a_loop():
            async with AsyncSandmoat(server.url, server.key) as client:
                return await client.attach(run.id).exec(*arguments, **options)

        return run.exec(*arguments, **options) if form == "sync" else asyncio.run(in_a_loop())

    data = random.Random(1).randbytes(50 * MiB)
    # It writes while it reads, so it stops unless the client reads while it writes.
    result = execute("tee /dev/stderr | sha256sum; exit 3", stdin=data)
    assert (result.exit_code, result.stdout[:64], result.truncated) == (3, hashlib.sha256(data).hexdigest(), True)
    run.write("data", data[: 9 * MiB])
    assert execute("cat", stdin=io.BytesIO(data[: 9 * MiB])) == run.exec("cat data")
    assert execute("head -c 5", stdin=data).stdout_bytes == data[:5]
    assert execute("sleep 600", stdin=data, timeout=0.2).timed_out

    execute("cat >>once", stdin=io.BytesIO(b"1"), idempotency_key="once")
    with pytest.raises(ApiError, match="not_found"):
        execute("cat >>once", stdin=io.BytesIO(b"1"), idempotency_key="once")
    assert run.read("once") == b"1"

    class Failing(io.BytesIO):
        def read(self, size):
            raise OSError("the disk failed")

    with pytest.raises(OSError, match="the disk failed"):
        execute("cat", stdin=Failing())
    assert server.get(f"/v1/runs/{run.id}/processes")["items"] == []


def test_the_records_carry_what_is_said_about_hosts():
    assert _requests.new_run({"ask_hosts": False}) == {} and _requests.new_run({"ask_hosts": True})["ask_hosts"] is True
    result = {"exit_code": 7, "stdout_bytes": b"", "stderr_bytes": b"", "timed_out": False, "truncated": False}
    assert ExecResult.from_json(result).refused == []
    assert ExecResult.from_json(result | {"refused": ["a.test:443"]}).troubles() == ["was refused 'a.test:443'"]
    approval = {"approval": "a", "call": "", "tool": "", "input": "", "expires_at": "2030-01-01T00:00:00Z"}
    assert Approval.from_json(approval).host is None
    assert Approval.from_json(approval | {"host": "a.test:443", "turn": ""}).host == "a.test:443"
