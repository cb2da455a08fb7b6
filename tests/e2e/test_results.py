"""What a run made comes back, or is named."""

import os
import shutil
import signal

import pytest
from flaky import Flaky
from repositories import AS_AUTHOR, make_repository, shell, state_of, write_files
from support import SHORT_DEADLINE, eventually, with_mounts

PATCH = ["--in", "repo", "--patch", "p", *AS_AUTHOR]
BUNDLE = ["--in", "repo", "--bundle", "b", *AS_AUTHOR]
SIDE_BRANCH = "cd repo; git checkout -qb side; echo new >new; git add new; git commit -qm aside; git checkout -q main"


@pytest.fixture
def repo(sandmoat):
    return make_repository(sandmoat, {"a": "1\n", "src/b": "2\n", "src/c": "3\n", ".gitignore": "build/\n*.log\n"})


def applied(sandmoat):
    """What git shows as changed after the documented command, ignored files too."""
    return shell(sandmoat, "git apply ../p; git status --short --ignored -uall", "repo").splitlines()


def test_a_patch_carries_links(sandmoat, repo):
    shell(sandmoat, "ln -s a gone; ln -s a turned; ln -s a file; ln -s src folder", "repo")
    script = """cd repo; rm gone file folder a; ln -sf src/b turned; ln -s /etc/passwd new; echo real >file
        mkdir folder; echo in >folder/x; mv src lib; ln -s lib src; ln -s file a"""
    result = sandmoat.sh(script, *PATCH, "--changes", "new")
    assert "not copied: 'turned': a link" in result.err
    assert sorted(state_of(sandmoat.folder / "new")) == ["file", "folder/x", "lib/b", "lib/c"]
    applied(sandmoat)
    links = {name: state for name, state in state_of(repo).items() if isinstance(state, str)}
    assert links == {"turned": "src/b", "new": "/etc/passwd", "src": "lib", "a": "file"}
    assert shell(sandmoat, "cat a folder/x src/b", "repo") == "real\nin\n2\n"


@pytest.mark.parametrize(
    ("flags", "setting"),
    [
        ("", "true"),
        ("--object-format=sha256", "git update-index --index-version 4"),
        ("", "git config core.splitIndex true"),
    ],
)
def test_a_patch_carries_what_git_tracks_inside(sandmoat, flags, setting):
    make_repository(sandmoat, {"a": "1\n", ".gitignore": "build/\n*.log\n"}, flags=flags)
    script = f"""set -e; cd repo; {setting}; mkdir build node_modules; git mv a build/b; echo more >>build/b
        echo 1 | tee forced.log other.log node_modules/kept.js later.log >/dev/null
        git add -f forced.log node_modules; git add -fN later.log; echo other >other.log"""
    assert "1 file that a .gitignore names; --include passes them:\n  other.log\n" in sandmoat.sh(script, *PATCH).err
    assert applied(sandmoat) == [" D a", "?? node_modules/kept.js", "!! build/b", "!! forced.log", "!! later.log"]


def test_a_deleted_file_never_vanishes_unnamed_even_without_git_inside(sandmoat, repo):
    shutil.rmtree(repo / ".git")
    script = "cd repo; mkdir build; mv a build/renamed; mv src/b build/z; mv src/c build; echo 4 >>build/c"
    result = sandmoat.sh(script + "; cd build; seq -f a%g 50 | xargs touch", *PATCH)
    assert "may be where it went:\n  build/c\n" in result.err
    shell(sandmoat, "git apply ../p", "repo")
    assert sorted(state_of(repo)) == [".gitignore", "build/renamed", "build/z"]


def test_nothing_that_a_sandbox_put_in_git_runs_on_this_machine(sandmoat, repo):
    mark = sandmoat.folder / "ran"
    script = f"""{SIDE_BRANCH}; echo '* filter=x diff=x' >.gitattributes; echo 2 >a; echo s >.env
        for key in core.fsmonitor filter.x.clean diff.x.command; do git config $key 'touch {mark}'; done
        cp -r . ../out/again"""
    assert "the sandbox wrote these repositories" in sandmoat.sh(script, *PATCH, "--bundle", "b", "--out", "got").err
    sandmoat.sh("echo 3 >again/a", "--in", "got/again", "--patch", "p", "--bundle", "b")
    assert not mark.exists()


def test_a_folder_that_a_patch_cannot_replace_costs_no_other_change(sandmoat, repo):
    shell(sandmoat, "mkdir -p hollow/empty 'odd '; touch src/.env", "repo")
    script = "cd repo; rm -r hollow src; touch hollow src 'odd /empty'; echo 2 >a"
    result = sandmoat.sh(script, *PATCH, status=125)
    assert all(f"{name}: a patch cannot remove what is in its way" in result.err for name in ("hollow", "src"))
    assert applied(sandmoat) == [" M a", " D src/b", " D src/c", '?? "odd /empty"', "?? src/.env"]


def test_a_damaged_index_costs_no_change(sandmoat, repo):
    result = sandmoat.sh("cd repo; echo 2 >a; truncate -s 100 .git/index", *PATCH)
    assert "index is damaged" in result.err
    assert applied(sandmoat) == [" M a"]


def test_a_name_that_git_refuses_costs_no_other_change(sandmoat, repo):
    result = sandmoat.sh("cd repo; echo 2 >a; echo x >git~1; ln -s a .gitmodules", *PATCH, status=125)
    assert all(f"{name}: git takes no such name" in result.err for name in ("git~1", ".gitmodules"))
    assert applied(sandmoat) == [" M a"]


@pytest.mark.parametrize("flags", [PATCH, ["--in", "repo", *AS_AUTHOR]])
def test_commits_on_another_branch_are_named_with_their_flag(sandmoat, repo, flags):
    shell(sandmoat, "git branch old; git pack-refs --all", "repo")
    result = sandmoat.sh(SIDE_BRANCH + "; git pack-refs --all", *flags)
    assert "--bundle FILE receives them:\n  the branch side, in repo/.git\n" in result.err
    assert "old" not in result.err


@pytest.mark.parametrize("flags", ["", "--object-format=sha256"])
def test_a_bundle_returns_commits_and_branches(sandmoat, flags):
    make_repository(sandmoat, {"a": os.urandom(100_000).hex()}, flags=flags)
    script = f"{SIDE_BRANCH}; git branch label; git tag -am v1 v1 side; echo 2 >b; git add b; git commit -qm ahead"
    assert "the branch side" in sandmoat.sh(script + "; exit 3", *BUNDLE, status=3).err
    assert (sandmoat.folder / "b").stat().st_size < 5000, "it holds only what is new"
    shell(sandmoat, "git bundle verify ../b; git fetch -q ../b 'refs/heads/*:refs/remotes/run/*'; git fsck", "repo")
    subjects = shell(
        sandmoat, "for ref in run/side run/label run/main v1; do git log -1 --format=%s $ref; done", "repo"
    )
    assert subjects.split() == ["aside", "first", "ahead", "aside"]

    assert "no new commit" in sandmoat.sh("true", *BUNDLE).err
    assert shell(sandmoat, "git bundle list-heads ../b", "repo").split()[1:] == ["HEAD"]


def test_a_bundle_has_every_new_stash(sandmoat, repo):
    stash = "for text in {}; do echo $text >a; git stash -q; done"
    shell(sandmoat, stash.format("old older"), "repo")
    sandmoat.sh("cd repo; " + stash.format("first second"), *BUNDLE)
    show = "git fetch -q ../b 'refs/*:refs/run/*'; git for-each-ref --format='%(refname):a' refs/run | xargs git show"
    assert shell(sandmoat, show, "repo").split() == ["second", "first"]


def test_a_commit_in_a_linked_work_tree_is_named_and_bundled(sandmoat, repo):
    commit = "git worktree add -q --detach {0}; cd {0}; git commit -qm {1} --allow-empty"
    shell(sandmoat, commit.format("../old", "old"), "repo")
    script = "cd repo; " + commit.format("/tmp/new", "new")
    assert sandmoat.sh(script, *PATCH).err.endswith("them:\n  a detached HEAD, in repo/.git/worktrees/new\n")
    sandmoat.sh(script, *BUNDLE)
    show = "git fetch -q ../b 'refs/*:refs/run/*'; git for-each-ref --format='%(refname) %(subject)' refs/run"
    assert shell(sandmoat, show, "repo") == "refs/run/worktrees/new new\n"


def test_a_binary_patch_applies_where_ids_are_of_sha256(sandmoat):
    make_repository(sandmoat, {"a": "1\0"}, flags="--object-format=sha256")
    sandmoat.sh("echo 2 >>repo/a", *PATCH)
    assert applied(sandmoat) == [" M a"]


def test_a_patch_and_a_bundle_cannot_share_a_file(sandmoat, repo):
    assert "same file" in sandmoat.fails("run", "--in", "repo", "--patch", "x", "--bundle", "./x", "--", "true")


def test_a_bundle_of_a_repository_that_the_run_made(sandmoat):
    write_files(sandmoat.folder, {"repo/a": "1\n"})
    sandmoat.sh("cd repo; git init -qb main; git add a; git commit -qm made", *BUNDLE)
    assert shell(sandmoat, "git clone -q b clone; cat clone/a") == "1\n"
    sandmoat.sh("true", *BUNDLE)
    assert (sandmoat.folder / "b").read_bytes() == b""


def test_a_bundle_that_lacks_something_fails_and_says_what(sandmoat, repo):
    make_repository(sandmoat, {"x": "1\n"}, "repo/inner")
    result = sandmoat.sh("cd repo/inner; git commit -qm more --allow-empty", *BUNDLE, status=125)
    assert "other repositories:\n  the branch main, in repo/inner/.git" in result.err
    assert "exactly one" in sandmoat.fails("run", *BUNDLE, "--in", "repo/inner", "--", "true")
    assert "exactly one" in sandmoat.fails("run", "--bundle", "b", "--", "true")


def test_after_a_deadline_the_patch_is_whole_and_the_lost_commits_are_named(sandmoat, repo):
    script = f"{SIDE_BRANCH}; echo 1 >x.log; git add -f x.log; sleep 100"
    deadline = "4s" if SHORT_DEADLINE == "2s" else SHORT_DEADLINE
    result = sandmoat.sh(script, *PATCH, "--bundle", "b", "--deadline", deadline, status=125)
    assert all(text in result.err for text in ("passed its deadline", "the branch side", "b was not written"))
    assert applied(sandmoat) == ["!! x.log"]


def test_a_sandbox_without_git_still_gives_a_patch(sandmoat, repo):
    script = f"PATH=/usr/bin:/bin; {SIDE_BRANCH}; echo 2 >a; mkdir /tmp/bin; ln -s /bin/sh /tmp/bin"
    result = sandmoat(
        "run", *PATCH, "--bundle", "b", "--env", "PATH=/tmp/bin", "--", "/bin/sh", "-c", script, status=125
    )
    assert all(text in result.err for text in ("the branch side", "the sandbox has no git"))
    assert applied(sandmoat) == [" M a"]


def test_mcp_saves_a_bundle_when_it_exits(sandmoat, repo):
    sandmoat("mcp", *BUNDLE)
    assert shell(sandmoat, "git bundle list-heads ../b", "repo").split()[1:] == ["HEAD"]


def test_what_is_left_beside_the_input_or_in_out_is_named(sandmoat, repo):
    result = sandmoat.sh("touch notes work/more out/report work/repo/fine", "--in", "repo:work/repo", "--patch", "p")
    assert "--out DIR receives them:\n  out/report\n" in result.err
    assert "beside the inputs" in result.err
    assert result.err.endswith("\n  notes\n  work/more\n")
    named, _, advice = sandmoat.sh("touch out/a scratch").err.partition("sandmoat: if the server keeps artifacts")
    assert named == "sandmoat: not returned; --out DIR receives them:\n  out/a\n" and "scratch" not in advice
    assert sandmoat.sh("touch out/a", "--in", "repo", "--out", "got").err == ""
    assert sandmoat.sh("touch out/a chart.png", "--out", "got").err.endswith("written to out/:\n  chart.png\n")


@pytest.mark.parametrize(
    ("inputs", "place"), [(["repo/src"], "src"), (["repo/src:."], "."), (["repo/src/b", "repo/src/c"], ".")]
)
def test_a_patch_for_part_of_a_repository_applies_there(sandmoat, repo, inputs, place):
    sandmoat.sh(f"cd {place}; echo 5 >b; rm c", *(f"--in={path}" for path in inputs), "--patch", "p")
    shell(sandmoat, "git -C repo/src apply ../../p")
    assert shell(sandmoat, "git status --short", "repo") == " M src/b\n D src/c\n"


def test_caches_and_dependencies_are_left_out_and_counted(sandmoat):
    make_repository(sandmoat, {"lib.py": "x = 1\n", "node_modules/vendored.js": "1\n"})
    write_files(sandmoat.folder, {"repo/__pycache__/old.pyc": "1"})
    script = """cd repo; echo 'x = 2' >lib.py; python3 -c 'import lib'
        echo 2 | tee __pycache__/old.pyc node_modules/*.js
        mkdir -p env/bin node_modules/new target
        touch env/pyvenv.cfg env/bin/a node_modules/new/a target/CACHEDIR.TAG"""
    result = sandmoat.sh(script, *PATCH)
    assert "6 files of caches and installed dependencies" in result.err
    assert "  __pycache__ (2 files)\n  env (2 files)\n  node_modules (1 file)\n  target (1 file)\n" in result.err
    assert applied(sandmoat) == [" M lib.py", " M node_modules/vendored.js", "?? __pycache__/old.pyc"]
    assert "A env/bin/a" in sandmoat.sh(script, *PATCH, "--include", "env").err


def test_exclude_leaves_files_out_both_ways(sandmoat, repo):
    write_files(repo, {"data/big": "1", "src/data/small": "2", "src/x.csv": "3", "y.csv": "4"})
    flags = ["--exclude", "./data/", "--exclude", "**/*.csv", "--exclude", ".git", "--exclude", "repo/src/c"]
    result = sandmoat.sh("cd repo; find . -type f | sort; echo 5 >z.csv; echo 6 >y.csv", *PATCH, *flags)
    assert result.out.split() == ["./.gitignore", "./a", "./src/b", "./src/data/small"]
    assert "0 files have changed" in result.err
    assert "2 files that --exclude names:\n  y.csv\n  z.csv\n" in result.err
    assert "needs a name" in sandmoat.fails("run", *PATCH, "--exclude", "", "--", "true")


@pytest.fixture
def lfs(sandmoat):
    shell(sandmoat, "git lfs install --skip-repo")
    files = {".gitattributes": "*.bin filter=lfs diff=lfs merge=lfs -text\n", "README": "1\n"}
    return make_repository(sandmoat, files | {f"data/{name}.bin": name * 2000 + "\0" for name in "abc"})


def test_git_lfs_is_clean_inside_and_its_patch_applies(sandmoat, lfs):
    script = """set -e; cd repo; git status --short; rm data/*; git checkout -q .; cat data/* | wc -c
        echo 2 >README; echo more >>data/a.bin; rm data/b.bin; seq 50000 >data/d.bin"""
    assert sandmoat.sh(script, *PATCH).out == "6003\n"
    assert applied(sandmoat) == [" M README", " M data/a.bin", " D data/b.bin", "?? data/d.bin"]
    assert (lfs / "data/a.bin").read_text() == "a" * 2000 + "\0more\n"
    assert (lfs / "data/d.bin").read_text() == shell(sandmoat, "seq 50000")

    sandmoat.sh("echo again >data/c.bin", "--in", "repo/data", "--patch", "p")
    assert shell(sandmoat, "git -C repo/data apply ../../p; cat repo/data/c.bin") == "again\n"


def test_a_bundle_owns_up_to_lacking_the_contents_of_git_lfs(sandmoat, lfs):
    script = "cd repo; echo more >>{}; git commit -qam more"
    assert "only pointers" in sandmoat.sh(script.format("data/a.bin"), *BUNDLE, status=125).err
    assert "only pointers" not in sandmoat.sh(script.format("README"), *BUNDLE).err


@pytest.mark.parametrize("signals", [[signal.SIGINT], [signal.SIGINT, signal.SIGTERM]])
def test_an_interrupted_patch_leaves_the_earlier_one_and_says_so(sandmoat, repo, signals):
    folder = sandmoat.folder
    hold = f'case "$*" in *--binary*) touch {folder}/held; read _ <{folder}/gate;; esac'
    write_files(folder, {"bin/git": f'#!/bin/sh\n{hold}\nexec /usr/bin/git "$@"\n', "kept/p": "earlier"})
    shell(sandmoat, "chmod +x bin/git; mkfifo gate; mkdir tmp")
    env = {"PATH": f"{folder}/bin:/usr/bin:/bin", "TMPDIR": str(folder / "tmp")}
    process = sandmoat.start("run", "--in", "repo", "--patch", "kept/p", "--", "rm", "repo/a", env=env)
    eventually((folder / "held").exists)
    for number in signals:
        process.send_signal(number)
    if len(signals) > 1:
        process.wait(60)
    else:
        eventually(lambda: "ShdPnd:\t0000000000000000" in shell(sandmoat, f"cat /proc/{process.pid}/status"))
    (folder / "gate").write_text("\n")
    assert b"kept/p was not written; it still holds what it held before" in process.communicate()[1]
    assert process.returncode in [128 + number for number in signals]
    assert (state_of(folder / "kept"), os.listdir(folder / "tmp")) == ({"p": (b"earlier", False)}, [])


@pytest.mark.parametrize("full", ["kept", "tmp"])
def test_a_full_disk_leaves_the_earlier_results_and_says_so(sandmoat, repo, full):
    prefix, flags = with_mounts(f"mkdir kept tmp; mount -t tmpfs -o size=1m none {full}; echo earlier >kept/p")
    prefix += ["sh", "-c", 'TMPDIR=tmp "$@"; status=$?; ls -A kept tmp; head -c 20 kept/p; exit $status', "sh"]
    script = "cd repo; head -c 2M /dev/urandom >big; git add big; git commit -qm big"
    flags += ["--in", "repo", "--patch", "kept/p", "--bundle", "kept/b", *AS_AUTHOR]
    result = sandmoat.sh(script, *flags, prefix=prefix, status=125)
    assert all(text in result.err for text in ("No space left", "kept/p was not written; it still holds"))
    assert ("kept/b was not written\n" in result.err) == (full == "kept")
    assert result.out.split() == ["kept:", *["b"] * (full == "tmp"), "p", "tmp:", "earlier"]


def test_a_patch_goes_through_a_link_or_to_stdout(sandmoat, repo):
    (sandmoat.folder / "p").symlink_to("real")
    sandmoat.sh("rm repo/a", *PATCH)
    patch = (sandmoat.folder / "real").read_text()
    assert patch.startswith("diff --git a/a b/a")
    assert sandmoat.sh("rm repo/a; echo hi", "--in", "repo", "--patch", "/dev/stdout").out == "hi\n" + patch


@pytest.mark.parametrize("seed", range(3))
def test_a_patch_and_a_bundle_outlast_random_faults(sandmoat, server, repo, seed):
    script = f"{SIDE_BRANCH}; seq 300000 >a; rm src/b"
    with Flaky(server, seed) as relay:
        sandmoat.sh(script, *PATCH, "--bundle", "b", "--server", relay.url, env={"SANDMOAT_API_KEY": server.key})
        assert relay.faults > 0
    assert applied(sandmoat) == [" M a", " D src/b"]
    assert shell(sandmoat, "git fetch -q ../b side; git show FETCH_HEAD:new; tail -1 a", "repo") == "new\n300000\n"
