"""Inputs whose `.git` is a file: linked work trees and submodules."""

import pytest
from repositories import AS_AUTHOR, SECRET_URL, forge_repositories, make_linked, make_repository, shell, write_files


@pytest.mark.parametrize("kind", ["worktree", "worktree of a bare repository", "submodule"])
def test_git_works_inside_and_its_work_comes_back(sandmoat, kind):
    source = make_linked(sandmoat, kind)
    status = shell(sandmoat, "git status --short --branch; git log --format=%s", source)
    script = """set -e; cd work; git status --short --branch; git log --format=%s; git fsck >&2
        git remote get-url origin; git worktree list | wc -l; grep -rl -e s3cr3t -e private . || true
        git commit -qm inside; echo 3 >a"""
    result = sandmoat.sh(script, f"--in={source}:work", "--patch=p", "--bundle=b", *AS_AUTHOR)
    assert result.out == status + "https://git.test/x\n1\n"
    assert "\n  work/.git/config\n" in result.err
    back = (
        f"git apply {sandmoat.folder}/p; cat a; git fetch -q {sandmoat.folder}/b topic:back; git log --format=%s back"
    )
    assert shell(sandmoat, back, source).split() == ["3", "inside", "second", "first"]
    assert shell(sandmoat, "git remote get-url origin", source) == SECRET_URL + "\n"


def test_a_work_tree_brings_its_submodules(sandmoat):
    make_linked(sandmoat, "submodule")
    add = "git worktree add -q ../linked; cd ../linked; git -c protocol.file.allow=always submodule -q update --init"
    shell(sandmoat, add, "super")
    script = "cd linked; git status --short; git submodule status | cut -c1; git -C module log --format=%s"
    assert sandmoat.sh(script, "--in", "linked").out == " \nfirst\n"


def test_a_work_tree_within_its_repositorys_folder_stays_linked_to_it(sandmoat):
    make_repository(sandmoat, {"a": "1\n"})
    shell(sandmoat, "git worktree add -q trees/topic", "repo")
    script = (
        "cd repo; git worktree prune; git -C trees/topic commit -qm inside --allow-empty; git log --format=%s topic"
    )
    assert sandmoat.sh(script, "--in", "repo", *AS_AUTHOR).out == "inside\nfirst\n"


def test_a_git_file_that_a_sandbox_wrote_gets_it_no_repository(sandmoat):
    make_linked(sandmoat, "worktree")
    main = sandmoat.folder / "main/.git"
    forged = {"HEAD": "ref: refs/heads/main\n", "commondir": f"{main}\n", "gitdir": "../c/.git\n"}
    write_files(sandmoat.folder / "got/forged", forged)
    for name, target in {"a": main, "b": main / "worktrees/linked", "c": "../forged"}.items():
        write_files(sandmoat.folder / "got", {f"{name}/.git": f"gitdir: {target}\n"})
    result = sandmoat.sh("find a b c ! -type d", "--in=got/a", "--in=got/b", "--in=got/c")
    assert result.out.split() == ["a/.git", "b/.git", "c/.git"]
    assert result.err.count("copied without their repositories") == 3


def test_markers_that_a_sandbox_wrote_get_it_none_of_the_files_beside_them(sandmoat):
    flags = [f"--in={source}:{name}" for name, source in forge_repositories(sandmoat).items()]
    assert sandmoat.sh("grep -rl private .; test -f plain/.git", *flags).out == ""
    write_files(sandmoat.folder, {"work/common/config": "private"})
    assert sandmoat.sh("grep -rl private .; test -f common/.git", *flags).out == ""


def test_a_rebase_that_has_stopped_goes_on_inside(sandmoat):
    source = make_linked(sandmoat, "worktree")
    shell(sandmoat, "git commit -qm third; git update-index --split-index; git rebase -x false HEAD~ || true", source)
    script = "cd linked; git rebase --continue >&2 && git branch --show-current"
    assert sandmoat.sh(script, "--in", source, *AS_AUTHOR).out == "topic\n"
