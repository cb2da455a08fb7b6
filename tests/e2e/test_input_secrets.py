"""No secret goes into a sandbox unnamed, and nothing from one goes into a repository's .git."""

import pytest
from repositories import make_repository, shell, state_of, write_files

SECRET = "s3cr3t"
UNTRACKED = [
    "prod.env",
    ".env-prod",
    ".env~",
    ".env",
    "api/.env.local",
    "deploy/ID_RSA",
    "tls.key",
    ".aws/credentials",
    "inner/.npmrc",
    "module/.netrc",
]
LOOK = f"grep -rl {SECRET} . | sort; true"


@pytest.fixture
def repo(sandmoat):
    make_repository(sandmoat, {"a": "1\n", ".env.test": "tracked\n"}, "library")
    repo = make_repository(sandmoat, {"a": "1\n", "tests/.env": "tracked\n"})
    make_repository(sandmoat, {".env": "tracked\n"}, "repo/inner")
    write_files(sandmoat.home, {".gitconfig": '[protocol "file"]\nallow = always\n'})
    url = f"https://user:{SECRET}@git.test/x"
    redirected = f"git -c 'url.{sandmoat.folder}/library.insteadOf={url}'"
    shell(
        sandmoat,
        f"""git submodule -q add ../library module; git remote add origin {url}; git remote add ssh ssh://git@git.test/x
        git config http.https://git.test/.extraheader 'AUTHORIZATION: basic {SECRET}'; git branch work.key
        git config url.https://{SECRET}@git.test/.insteadOf https://git.test/
        git config credential.helper '!echo password={SECRET}'; echo {url} >.git/credentials
        printf '[http] extraHeader = a \\\\\\n {SECRET}\\n[user]\\nname = kept\\n' >>inner/.git/config
        git -C module remote set-url origin {url}; {redirected} -C module fetch -q {url} main:fetched
        printf '%s\\t\\t{url}\\n' $(git rev-parse HEAD) >.git/FETCH_HEAD
        git update-ref -m 'pull {url}' refs/heads/x HEAD
        git clone -q --bare ../library bare.git; git -C bare.git remote set-url origin {url}""",
        "repo",
    )
    write_files(repo, dict.fromkeys(UNTRACKED, SECRET))
    write_files(repo, {"key.pem": f"-----BEGIN PRIVATE KEY-----\n{SECRET}", "ca.pem": "public", ".env.example": ""})
    return repo


def test_secrets_and_the_credentials_of_git_stay_out_and_are_named(sandmoat, repo):
    script = f"""set -e; cd repo; {LOOK}; cat tests/.env inner/.env module/.env.test ca.pem .env.example; echo
        git remote get-url origin; git remote get-url ssh; git -C inner config user.name
        git log -1 --format=%s work.key
        git -C module status --short"""
    result = sandmoat.sh(script, "--in", "repo")
    assert result.out.split() == [
        *["tracked"] * 3,
        *["public", "https://git.test/x", "ssh://git@git.test/x", "kept", "first"],
    ]
    stripped = [".git/config", ".git/FETCH_HEAD", ".git/logs/refs/heads/x", ".git/modules/module/config"]
    for name in [*UNTRACKED, "key.pem", *stripped, "inner/.git/config", "bare.git/config"]:
        assert f"\n  repo/{name}\n" in result.err
    assert SECRET not in result.err
    assert SECRET in (repo / ".git/config").read_text()


def test_a_secret_that_is_named_goes_in(sandmoat, repo):
    flags = ["--in", "repo", "--include", ".env", "--include", "repo/.git/config", "--in", "repo/tls.key"]
    assert sandmoat.sh(LOOK, *flags).out.split() == ["./repo/.env", "./repo/.git/config", "./tls.key"]
    assert sandmoat.sh("ls -A tests api", "--in", "repo/tests", "--in", "repo/api").out.split() == [
        "api:",
        "tests:",
        ".env",
    ]


def test_create_cp_and_mcp_keep_them_out_too(sandmoat, server, repo):
    run = sandmoat("create", "--in", "repo").out.strip()
    assert "copy/.env" in sandmoat("cp", "repo", f"{run}:copy").err
    sandmoat("cp", "repo", f"{run}:named", "--include", "*.key", "--exclude", "a")
    assert sandmoat("exec", run, "--", "sh", "-c", LOOK + "; find named -name a").out == "./named/tls.key\n"
    assert "repo/.env" in sandmoat("mcp", "--in", "repo").err


def test_no_patch_deletes_or_replaces_a_secret(sandmoat, repo):
    before = state_of(repo)
    result = sandmoat.sh("cd repo; echo 2 >a; echo new >.env; rm -r deploy", "--in", "repo", "--patch", "p")
    assert "would replace what was not copied in:\n  .env\n" in result.err
    shell(sandmoat, "git apply ../p", "repo")
    assert state_of(repo) == before | {"a": (b"2\n", False)}


PLANT = "for d in {}; do mkdir -p out/$d/hooks; echo planted >out/$d/hooks/pre-commit; done; echo ok >out/fine"


def test_out_writes_nothing_into_a_repository(sandmoat):
    make_repository(sandmoat, {"src/a": "1\n"}, "got")
    shell(sandmoat, "git init -q --bare bare.git; git init -q --separate-git-dir=data linked; ln -s .git alias", "got")
    script = PLANT.format(".git .GIT ./src/../.git src/.git bare.git data alias")
    script += "; mkdir out/linked; echo planted | tee out/linked/.git out/src/HEAD"
    result = sandmoat.sh(script, "--out", "got", status=125)
    assert "'.git' is, or would become, the .git of a repository" in result.err
    assert shell(sandmoat, "grep -rl planted got || true; cat got/fine; ls -A got/src") == "ok\na\n"


def test_no_spelling_of_a_folder_leads_into_a_repository(sandmoat, run):
    make_repository(sandmoat, {"a": "1\n"})
    shell(sandmoat, "ln -s repo/.git/hooks link")
    run.sh(PLANT.format(".git") + "; echo planted >hook")
    for place in ("repo/.git", "repo/.git/hooks/new", "link", "link/..", "missing/../link/new"):
        for flags in (["--out", place], ["--in", "repo", "--changes", place]):
            assert "nothing is written there" in sandmoat.fails("run", *flags, "--", "true")
    for source, target in [("out/.", "repo"), ("out/.git", "repo"), ("hook", "link/pre-commit"), ("hook", "repo/.git")]:
        assert "nothing is written there" in sandmoat.fails("cp", f"{run.id}:{source}", target)
    assert "nothing is written there" in sandmoat.fails("end", run.id, "--out", "repo")
    assert shell(sandmoat, "grep -rl planted repo || true; find repo/.git -name new") == ""

    sandmoat("cp", f"{run.id}:out", "fresh")
    assert (sandmoat.folder / "fresh/.git/hooks/pre-commit").exists(), "a new repository may come back"


def test_the_drive_is_no_way_round_either_rule(sandmoat, repo):
    assert "copy/.env" in sandmoat("drive", "put", "repo", "copy", "--exclude", "*.sample").err
    sandmoat("drive", "get", "copy", "back")
    assert shell(sandmoat, LOOK + "; cat a", "back") == "1\n"
    assert "nothing is written there" in sandmoat.fails("drive", "get", "copy/.", "repo")
    assert SECRET in (repo / ".git/config").read_text()


@pytest.mark.parametrize("start", ["deep/tree", "./deep/tree", "{}/deep/tree"])
def test_a_glob_may_start_with_the_path_of_the_input(sandmoat, start):
    write_files(sandmoat.folder / "deep/tree", dict.fromkeys(["private/a", "b/private", ".env"], ""))
    start = start.format(sandmoat.folder)
    flags = ["--in", "deep/tree:src", "--exclude", f"{start}/private", "--include", f"{start}/.env", "--exclude=*/deep"]
    assert sandmoat.sh("find src -type f | sort", *flags).out.split() == ["src/.env", "src/b/private"]
