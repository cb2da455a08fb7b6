"""Git repositories on the caller's side of a sandbox."""

import os
import stat
import subprocess

AUTHOR = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "A"), ("EMAIL", "a@example.test"))
}
SECRET_URL = "https://user:s3cr3t@git.test/x"
AS_AUTHOR = [f"--env={name}={value}" for name, value in AUTHOR.items()]


def shell(sandmoat, script, folder="."):
    """Runs a script on the caller's machine, and returns its output."""
    done = subprocess.run(
        ["sh", "-ec", script], cwd=sandmoat.folder / folder, env=sandmoat.env | AUTHOR, capture_output=True, check=False
    )
    assert done.returncode == 0, done
    return os.fsdecode(done.stdout)


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def make_repository(sandmoat, files, name="repo", flags=""):
    """A repository whose branch `main` has one commit, with all of `files`."""
    write_files(sandmoat.folder / name, files)
    shell(sandmoat, f"git init -q -b main {flags}; git add -Af; git commit -qm first", name)
    return sandmoat.folder / name


def make_linked(sandmoat, kind):
    """A work tree whose `.git` is a file. Its branch `topic` has a second commit, and a change that is staged.

    The repository has a credential, and the word "private" in what belongs to another work tree.
    """
    make_repository(sandmoat, {"a": "1\n"}, "main")
    if kind == "submodule":
        make_repository(sandmoat, {"other": "private\n"}, "super")
        shell(
            sandmoat, "git -c protocol.file.allow=always submodule -q add ../main module; git commit -qm add", "super"
        )
    else:
        shell(sandmoat, "git clone -q --bare main bare.git; echo private >main/.git/MERGE_MSG")
        script = "git worktree add -q --detach ../linked; git worktree add -q --detach ../private"
        shell(sandmoat, script, "main" if kind == "worktree" else "bare.git")
    folder = sandmoat.folder / ("super/module" if kind == "submodule" else "linked")
    script = f"""git config remote.origin.url {SECRET_URL}; git checkout -qb topic
        git commit -qm second --allow-empty; echo 2 >a; git add a"""
    shell(sandmoat, script, folder)
    return folder


def forge_repositories(sandmoat):
    """Three work trees whose `.git` files name folders of the user's, to which a sandbox has added git's markers.

    The user's own files hold the word "private".
    """
    own = ("notes", "logs/today", "common/a", "hooks/useKey.js", "info/a", "refs/paper", "branches/a", "objects/key")
    markers = {"HEAD": "ref: refs/heads/main\n", "objects/pack/a": "", "refs/heads/a": ""}
    config = "[core]\nrepositoryformatversion = 0\nworktree = {}\n"
    for folder in ("plain", "super/modules/lib", "common"):
        write_files(sandmoat.folder / "work" / folder, dict.fromkeys(own, "private") | markers)
    write_files(sandmoat.folder / "work/super", markers)
    forged = {
        "plain/config": config.format("app"),
        "plain/app/.git": "gitdir: ..\n",
        "super/modules/lib/config": config.format("../../app"),
        "super/app/.git": "gitdir: ../modules/lib\n",
        "common/config": config.format("."),
        "common/worktrees/app/HEAD": markers["HEAD"],
        "common/worktrees/app/commondir": "../..\n",
        "common/worktrees/app/gitdir": "../../app/.git\n",
        "common/app/.git": "gitdir: ../worktrees/app\n",
    }
    write_files(sandmoat.folder / "work", forged)
    return {name: sandmoat.folder / "work" / name / "app" for name in ("plain", "super", "common")}


def state_of(folder):
    """Each link's target, and each file's contents and whether it is executable."""
    found = {}
    for top, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (os.path.join(top, name) for name in folders + files):
            mode = os.lstat(path).st_mode
            if stat.S_ISLNK(mode):
                found[os.path.relpath(path, folder)] = os.readlink(path)
            elif stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    found[os.path.relpath(path, folder)] = (file.read(), bool(mode & 0o100))
    return found
