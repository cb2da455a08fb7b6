"""What the Python client copies in and out: no result is lost unnamed, and no secret goes in unnamed."""

import os
import re
import signal
import subprocess
import warnings

import pytest
from support import ROOT, MiB

from sandmoat import IncompleteCopy, SkippedFilesWarning, _uploads

TOKEN = "hunter2"


@pytest.fixture
def run(client):
    with client.run() as made:
        yield made


def shell(folder, script):
    folder.mkdir(exist_ok=True)
    env = {"PATH": "/usr/bin:/bin", "HOME": str(folder)}
    env |= {f"GIT_{who}_{what}": "t" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
    subprocess.run(["sh", "-ec", script], cwd=folder, env=env, check=True, stdout=subprocess.DEVNULL)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def upload(run, folder, **options):
    """The paths that a warning named."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        run.upload(folder, **options)
    named = [one.message.skipped for one in caught if one.category is SkippedFilesWarning]
    return {os.path.relpath(path, folder) for skipped in named for path in skipped}


def files_in(run, folder):
    return set(run.exec(f"cd {folder} && find . -type f ! -path '*/.git/*' -printf '%P\\n'").stdout.splitlines())


@pytest.mark.parametrize("way", ["artifacts", "save_artifacts", "download"])
def test_what_cannot_be_copied_out_is_named_and_the_rest_is_copied(run, tmp_path, way):
    def copy():
        if way == "artifacts":
            return run.artifacts()
        return run.save_artifacts(tmp_path / "to") if way == "save_artifacts" else run.download("out", tmp_path / "to")

    top = "out/" * (way == "download")
    whole = {"a": b"a", "z": b"z"} if way == "artifacts" else [tmp_path / "to" / top / name for name in "az"]
    run.exec("cd out; printf a >a; printf z >z; ln -s /a \"$(printf 'li\\033nk')\"; mkfifo pipe", check=True)
    with pytest.warns(SkippedFilesWarning, match=r"li\\x1bnk' \(a link") as caught:
        assert copy() == whole
    assert caught.pop(SkippedFilesWarning).filename == __file__

    run.exec("cd out; mkdir folder; echo x | tee file >folder/x; chmod 0 file folder", check=True)
    with pytest.raises(IncompleteCopy, match="file.*Permission denied") as failure:
        copy()
    assert set(failure.value.skipped) == {top + name for name in ("file", "folder", "li\x1bnk", "pipe")}
    assert failure.value.files == whole


def test_an_out_that_is_no_folder_is_not_taken_for_an_empty_one(run):
    run.exec("rmdir out; mkdir results; echo x >results/x; ln -s results out", check=True)
    with pytest.raises(IncompleteCopy, match="link"):
        run.artifacts()


def test_an_interrupted_save_leaves_the_old_file_or_the_whole_new_one(run, tmp_path):
    run.exec("head -c 120M /dev/zero >out/big", check=True)
    (folder := tmp_path / "to").mkdir()
    (folder / "big").write_bytes(b"old")

    def interrupt_once_it_writes(*_):
        if os.listdir(folder) != ["big"] or (folder / "big").stat().st_size != 3:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    earlier = signal.signal(signal.SIGALRM, interrupt_once_it_writes)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.002, 0.002)
            run.save_artifacts(folder)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)
    assert os.listdir(folder) == ["big"] and (folder / "big").stat().st_size in (3, 120 * MiB)


def test_a_save_that_fails_here_keeps_the_run_for_another_try(client, tmp_path):
    (tmp_path / "to/a").mkdir(parents=True)
    with pytest.raises(Exception, match="Is a directory") as failure, client.run() as run:
        run.exec("echo a >out/a; echo b >out/b", check=True)
        run.save_artifacts(tmp_path / "to")
    assert run.info().end_reason is None and run.id in failure.value.__notes__[0]
    assert contents(tmp_path / "to") == {"b": b"b\n"}
    with run:
        assert len(run.save_artifacts(tmp_path / "other")) == 2
    assert run.info().end_reason == "requested"


def test_nothing_is_written_into_an_existing_git_folder(run, tmp_path):
    shell(
        to := tmp_path / "to",
        """git init -q; mkdir src; touch src/a; git add .; git commit -qm t
        git worktree add -q linked; git init -q inner
        git init -q --bare bare; ln -s .git/hooks ../to/hooks""",
    )
    planted = [f"{git}/hooks/pre-commit" for git in (".git", "inner/.git", "bare")] + ["linked/.git", "hooks/x"]
    planted += ["src/.git/config", "src/HEAD"]
    for name in [*planted, "fine", "new/.git/HEAD"]:
        run.write(f"out/{name}", "x")
    before = contents(to)
    with pytest.raises(IncompleteCopy, match="existing .git") as failure, pytest.warns(UserWarning, match="new/.git"):
        run.save_artifacts(to)
    assert set(failure.value.skipped) == {".git", "inner/.git", "bare", "linked/.git", "hooks", "src/.git", "src/HEAD"}
    for path, folder in (("out/.git", to), ("out/fine", to / "hooks"), ("out/fine", to / ".git/new")):
        with pytest.raises(IncompleteCopy, match="existing .git"):
            run.download(path, folder)
    assert contents(to) == before | {"fine": b"x", "new/.git/HEAD": b"x"}


@pytest.mark.parametrize(
    "repository",
    ["git init -q", "git init -q --object-format=sha256", "git init -q; git config index.version 4"]
    + ["git init -q ../main; git -C ../main commit -qm t --allow-empty; git -C ../main worktree add -q ../repo"],
)
def test_an_upload_leaves_out_and_names_untracked_secrets(run, tmp_path, repository):
    shell(
        repo := tmp_path / "repo",
        f"""{repository}; mkdir -p tests/{"long" * 50} app/.aws
        touch tests/{"long" * 50}/a tests/fixture.key tests/.env code; git add .; touch later; git add -N later
        touch .env .ENV.local .env.example app/id_rsa app/.aws/credentials
        echo 'PRIVATE KEY' >private.pem; echo CERTIFICATE >public.pem; mkfifo pipe""",
    )
    secrets = {".env", ".ENV.local", "app/id_rsa", "app/.aws/credentials", "private.pem"}
    assert upload(run, repo) == secrets | {"pipe"}
    arrived = files_in(run, "repo")
    assert not arrived & secrets and arrived >= {"tests/fixture.key", "tests/.env", ".env.example", "public.pem"}
    assert upload(run, repo / "tests") == set() and ".env" in files_in(run, "tests")


def test_upload_and_the_command_line_leave_out_the_same_files(sandmoat, run):
    source = (ROOT / "cli/copy/selection.cpp").read_text()
    lists = {name: re.findall('"(.*?)"', body) for name, body in re.findall(r"std::array (\w+)\{(.*?)\}", source, re.S)}
    for name in ("secret_files", "sample_files", "secret_folders"):
        assert sorted(lists[name]) == sorted(getattr(_uploads, name.upper()))

    names = [name.replace("*", "x") for name in lists["secret_files"] + lists["sample_files"]]
    names += [f"{folder}/x" for folder in lists["secret_folders"]] + [".docker/config.json", ".docker/x", "a/b/.env"]
    shell(tree := sandmoat.folder / "tree", "echo PRIVATE KEY >private.pem; echo CERTIFICATE >public.pem")
    for name in names:
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).touch()
    for glob in ("nothing", "**/.env", "./.env", "tree/a", "a/*", ".ssh/"):
        run.exec("rm -rf tree cli")
        sandmoat("cp", "--include", glob, "tree", f"{run.id}:tree")
        run.exec("mv tree cli")
        upload(run, tree, include=glob)
        assert files_in(run, "cli") == files_in(run, "tree"), glob


def test_include_and_exclude_and_a_file_that_is_named(run, tmp_path):
    shell(tree := tmp_path / "tree", "mkdir -p a/.aws b; touch .env a/.env a/.aws/x a/x.log a/y b/z c.key")
    assert upload(run, tree, include=["a/.env", ".aws"], exclude=["*.log", "b/"]) == {".env", "c.key"}
    assert files_in(run, "tree") == {"a/.env", "a/.aws/x", "a/y"}
    assert upload(run, tree, include="*.key") == {".env", "a/.env", "a/.aws/x"}
    assert upload(run, tree / ".env") == set() and run.read(".env") == b""


def test_a_glob_may_start_with_the_path_of_the_source(run, tmp_path):
    shell(tree := tmp_path / "tree", "mkdir private b; touch private/a b/private .env")
    assert upload(run, tree, include=f"{tree}/.env", exclude=[f"{tree}/private", f"*/{tmp_path.name}"]) == set()
    assert files_in(run, "tree") == {".env", "b/private"}


def test_an_upload_strips_gits_credentials_and_runs_no_git(run, tmp_path):
    shell(
        repo := tmp_path / "repo",
        f"""git init -q; touch .env; git commit --allow-empty -qm t
        git remote add origin https://user:{TOKEN}@git.test/a; git remote add ssh ssh://git@git.test/a
        git config url.https://{TOKEN}@git.test/.insteadOf gh:
        git config http.https://git.test/.extraHeader 'Authorization: Bearer {TOKEN}'
        git config credential.helper '!echo password={TOKEN}'
        printf '[github] token = "a\\\\\\n{TOKEN}"\\n# token = {TOKEN}\\n[user]\\nname = Kept\\n' >>.git/config
        git update-ref -m 'clone: from https://{TOKEN}@git.test/a' refs/heads/other HEAD
        echo 'of https://{TOKEN}@git.test/a' >.git/FETCH_HEAD
        git init -q --bare .git/modules/sub; cp .git/config .git/modules/sub; git branch fix.key
        git config core.fsmonitor 'touch {tmp_path}/ran; false'""",
    )
    stripped = {"config", "modules/sub/config", "FETCH_HEAD", "logs/refs/heads/other"}
    assert upload(run, repo) == {".env"} | {f".git/{name}" for name in stripped}
    assert run.exec(["grep", "-r", TOKEN, "repo"]).stdout == "" and not (tmp_path / "ran").exists()
    said = run.exec("git remote get-url origin; git remote get-url ssh; git config user.name", cwd="repo", check=True)
    assert said.stdout == "https://git.test/a\nssh://git@git.test/a\nKept\n"
    upload(run, repo, include=[".git/config"])
    assert run.read("repo/.git/config") == (repo / ".git/config").read_bytes()
