"""`--mount`, and a template's `mounts` and `path`. Every test's folder is private, as a home folder is."""

import gzip
import hashlib
import os
import pwd
import signal
import socket
import stat
import subprocess
import tarfile
from pathlib import Path

import pytest
from support import IS_ROOT, eventually, make_tar, proc, with_mounts
from test_images import FOLDER, link, make_layout
from test_tools import serve_packages

REAL_HOME = Path(pwd.getpwuid(os.geteuid()).pw_dir)


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def folder_with(path, **files):
    path.mkdir(parents=True)
    for name, text in files.items():
        (path / name).write_text(text)
        (path / name).chmod(0o755 if text.startswith("#!") else 0o644)
    return path


@pytest.fixture
def data(sandmoat):
    sandmoat.home.chmod(0o700)
    return folder_with(sandmoat.home / "data", table="1,2\n")


def test_a_folder_is_shown_in_place_and_cannot_be_changed(sandmoat, data):
    (data.parent / "neighbour").write_text("hidden")
    (data / "out").symlink_to("../neighbour")
    for path in (data, data / "table"):
        path.chmod(0o777)
    script = f"""cd {data}; cat table; ls ..; cat out 2>&1
        (touch new; echo x >>table; rm table; chmod 700 .; mv table other) 2>&1 | grep -c Read-only"""
    assert sandmoat.sh(script, "--mount", data).out == "1,2\ndata\ncat: out: No such file or directory\n5\n"
    assert (sorted(os.listdir(data)), (data / "table").read_text()) == (["out", "table"], "1,2\n")


def test_a_mount_within_an_input_is_no_part_of_the_results(sandmoat, data):
    (sandmoat.folder / "repo").mkdir()
    mounts = ["--mount", f"{data}:repo/data", "--mount", f"{data}:out/data"]
    results = ["--in", "repo", "--patch", "patch", "--changes", "changes", "--out", "out"]
    result = sandmoat.sh("cp repo/data/table repo/copy", *mounts, *results)
    assert "1 file has changed\n  A copy" in result.err and "a mounted folder" in result.err
    assert (os.listdir(sandmoat.folder / "changes"), os.listdir(sandmoat.folder / "out")) == (["copy"], [])


def test_the_folder_may_be_private_but_a_private_file_in_it_stays_so(sandmoat, data):
    (data / "token").write_text("secret")
    (data / "token").chmod(0o600)
    data.chmod(0o700)
    result = sandmoat.sh("cd /data; ls; cat table token", "--mount", f"{data}:/data", status=1)
    assert (result.out, result.err) == ("table\ntoken\n1,2\n", "cat: token: Permission denied\n")


@pytest.mark.skipif(not IS_ROOT, reason="only root can enter another user's home folder")
def test_root_can_mount_from_another_users_private_home(sandmoat):
    data = folder_with(sandmoat.folder / "alice/data", table="1,2\n")
    for path in (data.parent, data, data / "table"):
        os.chown(path, 61999, 61999)
    data.parent.chmod(0o700)
    assert sandmoat.sh("cat /data/table", "--mount", f"{data}:/data").out == "1,2\n"
    data.chmod(0o700)
    assert f"cannot mount {data}: Permission denied" in sandmoat.fails("run", "--mount", data, "--", "true")


USE_THEM = """
import errno, os, socket
def attempt(action):
    try:
        action()
        print("done")
    except OSError as error:
        print(errno.errorcode[error.errno])
os.chdir("/data")
attempt(lambda: socket.socket(socket.AF_UNIX).connect("stream"))
attempt(lambda: socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b"x", "datagram"))
attempt(lambda: os.open("fifo", os.O_WRONLY | os.O_NONBLOCK))
print(os.read(os.open("fifo", os.O_RDONLY | os.O_NONBLOCK), 100))
if os.path.exists("device"):
    attempt(lambda: os.open("device", os.O_RDONLY))
"""


def test_no_socket_fifo_or_device_in_a_mount_leads_to_the_machine(sandmoat, data, monkeypatch):
    monkeypatch.chdir(data)  # A socket's path must be short.
    with socket.socket(socket.AF_UNIX) as stream, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as datagram:
        stream.bind("stream")
        stream.listen()
        datagram.bind("datagram")
        os.mkfifo("fifo")
        if IS_ROOT:
            os.mknod("device", stat.S_IFCHR, os.stat("/dev/zero").st_rdev)
        for name in os.listdir():
            os.chmod(name, 0o666)
        with open("fifo", "r+b", buffering=0) as fifo:
            fifo.write(b"for the machine")
            seen = sandmoat.python(USE_THEM, "--mount", f"{data}:/data").out.split()
            assert seen == ["ECONNREFUSED", "ECONNREFUSED", "ENXIO", "b''", *["EACCES"] * IS_ROOT]
            assert fifo.read(100) == b"for the machine"


def test_a_mount_beneath_the_folder_is_named(sandmoat, data):
    (data / "deep/my disk").mkdir(parents=True)
    prefix, flags = with_mounts(f'mount -t tmpfs none "{data}/deep/my disk"; echo x >"{data}/deep/my disk/file"')
    refusal = sandmoat.fails("run", "--mount", data, *flags, "--", "true", prefix=prefix)
    assert f"cannot mount {data}: {data}/deep/my disk is a mount of its own beneath it" in refusal
    script = "cat /disk/file; touch /disk/new 2>&1 | grep -c Read-only"
    assert sandmoat.sh(script, "--mount", f"{data}/deep/my disk:/disk", *flags, prefix=prefix).out == "x\n1\n"


def test_mounting_changes_no_mount_of_the_machine(sandmoat, data):
    prefix, flags = with_mounts(f"mount --bind {data} {data}; mount --make-rshared /")
    mount = ["--mount", f"{data}:/data", *flags]
    run = sandmoat.start("run", *mount, "--", "sh", "-c", "cat /data/table; cat", prefix=prefix, stdin=subprocess.PIPE)
    assert run.stdout.readline() == b"1,2\n"
    assert [line.split()[4] for line in proc(run.pid, "mountinfo").splitlines()].count(str(data)) == 1
    assert run.communicate(timeout=60) == (b"", b"")


def test_a_mount_can_be_anywhere_and_leaves_its_neighbours(sandmoat, data):
    odd = folder_with(sandmoat.folder / "a,b:c\\ d", table="odd\n")
    places = ["/opt/a/b", "/opt/a/c", "/home/me/x", "/usr/local/share/x", "/etc/x", "in/x", "~/.x", "/var/lib/x/"]
    flags = [flag for place in places for flag in ("--mount", f"{data}:{place}")]
    script = f"""cat {" ".join(place + "/table" for place in places)} '{odd}/table' /odd/table
        ls /usr/local/share | grep -vx x; id -un; touch in/beside ~/beside
        touch /opt/a/new /usr/local/share/new /etc/new /home/me/new 2>/dev/null; find /opt /home /etc -name new"""
    out = sandmoat.sh(script, *flags, "--mount", odd.name, "--mount", f"{odd}:/odd").out
    neighbours = sandmoat.sh("ls /usr/local/share").out
    assert out == "1,2\n" * len(places) + "odd\nodd\n" + neighbours + "agent\n"


def test_a_mount_goes_into_an_image_and_follows_none_of_its_links(sandmoat, data):
    victim = folder_with(sandmoat.folder / "victim")
    victim.chmod(0o777)
    open_folder = FOLDER | {"mode": 0o777}
    layer = make_tar(("opt/out", link(victim)), ("opt/open", open_folder), ("srv", FOLDER), ("srv/open", open_folder))
    make_layout(sandmoat.folder / "layout", layer)
    with tarfile.open(sandmoat.folder / "image.tar", "w") as archive:
        archive.add(sandmoat.folder / "layout", ".")
    image = ["--image", "./image.tar"]
    flags = [flag for place in ("/opt/data", "/opt/open/data", "/srv") for flag in ("--mount", f"{data}:{place}")]
    script = "cat /opt/which /opt/data/table /opt/open/data/table; touch /opt/open/new; ls /opt /opt/open /srv"
    listed = "/opt: data gone open out which /opt/open: data new /srv: table"
    assert sandmoat.sh(script, *image, *flags).out.split() == ["first", "1,2", "1,2", *listed.split()]
    refusal = sandmoat.fails("run", *image, "--mount", f"{data}:/opt/out/data", "--", "true")
    assert "in the sandbox, /opt/out is a link or a file" in refusal
    assert os.listdir(victim) == []


def test_what_may_not_be_mounted_is_refused_with_the_cause(sandmoat, data):
    config = sandmoat.configure("")
    sandmoat.sh("true")
    (sandmoat.folder / "alias").symlink_to(sandmoat.state.parent)
    for mount, cause in {
        "/:/machine": "no sandbox may see /proc",
        "/proc/sys:/x": "no sandbox may see /proc",
        "/sys/../sys/kernel:/x": "no sandbox may see /sys",
        "/dev/shm:/x": "no sandbox may see /dev",
        "~/.local": f"no sandbox may see the state folder {sandmoat.state}",
        f"{sandmoat.state}/sandboxes": "the state folder",
        "alias": "the state folder",
        "~/.config": f"no sandbox may see the configuration {config}",
        "absent": f"cannot mount {sandmoat.folder}/absent: No such file or directory",
        f"{data}/table": "Not a directory",
        f"{data}:": "must be PATH or PATH:DEST",
        ":/x": "must be PATH or PATH:DEST",
        f"{data}:/": "would hide the sandbox's own /workspace",
        f"{data}:.": "would hide the sandbox's own /workspace",
        f"{data}:/home": "would hide the sandbox's own /home/agent",
        f"{data}:/etc": "would hide the sandbox's own /etc",
        f"{data}:../proc/x": "the sandbox has its own /proc",
        f"{data}:/.sandmoat/bin": "the sandbox has its own /.sandmoat",
    }.items():
        assert cause in sandmoat.fails("run", "--mount", mount, "--", "true"), mount
    nested = ["--mount", f"{data}:/a", "--mount", f"{data}:/a/b"]
    assert "overlaps the mount at /a" in sandmoat.fails("run", *nested, "--", "true")
    many = [flag for number in range(65) for flag in ("--mount", f"{data}:/usr/local/{number}")]
    assert "more than 64 mounts" in sandmoat.fails("run", *many, "--", "true")
    assert sandmoat.sh("cat /usr/local/*/table | wc -l", *many[2:]).out == "64\n"


def test_another_name_for_the_state_folder_or_for_proc_is_refused_too(sandmoat):
    sandmoat.sh("true")
    alias = folder_with(sandmoat.folder / "alias")
    for source in (sandmoat.state.parent, "/proc"):
        prefix, flags = with_mounts(f"mount --rbind {source} {alias}")
        assert "no sandbox may see" in sandmoat.fails("run", "--mount", alias, *flags, "--", "true", prefix=prefix)
    prefix, flags = with_mounts(f"mount --bind /sys/devices/system/cpu {alias}")
    assert "it shows /proc or /sys" in sandmoat.fails("run", "--mount", alias, *flags, "--", "true", prefix=prefix)


def test_a_template_has_its_mounts_and_path_pooled_too_and_a_caller_cannot_add_any(sandmoat, data):
    folder_with(sandmoat.home / "tools", hello="#!/bin/sh\necho hello\n")
    config = """warm_pool = { enabled = true, size = 1 }
        [templates.default]
        mounts = ["../../tools:/opt/tools", "%s:/data"]
        path = ["/opt/tools", "/opt/more"]
        """
    server = sandmoat.serve(config % "~/data")
    eventually(lambda: server.get("/v1/pools")["items"][0]["ready"])
    run = server.create()
    assert run.created["source"] == "pool"
    assert run.sh("cat /data/table; hello; bash -lc 'hello; command -v ls'") == "1,2\nhello\nhello\n/usr/bin/ls\n"
    assert run.sh("echo $PATH").startswith("/home/agent/.local/bin:/.sandmoat/bin:/opt/tools:/opt/more:/usr/local/")

    assert "mounts" in server.post("/v1/runs", {"mounts": [str(data)]}, status=400)["detail"]
    refusal = sandmoat.fails("run", "--server", server.url, "--mount", data, "--", "true")
    assert "use `--template` in place of `--mount`" in refusal

    eventually(lambda: server.get("/v1/pools")["items"][0]["ready"])
    sandmoat.configure(config % folder_with(sandmoat.home / "newer", table="3,4\n"))
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: server.get("/v1/events?type=config.reloaded")["items"])
    assert server.create().sh("cat /data/table") == "3,4\n"
    assert sandmoat.sh("hello; cat /more/table", "--mount", f"{data}:/more").out == "hello\n1,2\n"


def test_a_link_that_appears_later_is_not_followed(sandmoat, data):
    server = sandmoat.serve(f'templates.default.mounts = ["{data}"]')
    data.rename(data.with_name("moved"))
    data.symlink_to(sandmoat.state)
    assert "has gained a link" in server.post("/v1/runs", {}, status=502)["detail"]


def test_the_check_of_the_configuration_names_a_bad_mount_or_path(sandmoat):
    kubernetes = """plugins.runtime = "k8s-runtime"
        plugin.k8s-runtime = { image = "a", guest_image = "b", address = "127.0.0.1" }
        """
    for text, cause in {
        'templates.a.mounts = ["/proc"]': "`templates.a.mounts[0]` cannot show /proc",
        'templates.a.path = ["bin"]': "`templates.a.path[0]` must be one absolute path",
        'templates.a.path = ["/a:/b"]': "`templates.a.path[0]` must be one absolute path",
        'templates.a = { path = ["/a"], env.PATH = "/b" }': "cannot go with `env.PATH`",
        kubernetes + 'templates.a.mounts = ["/opt"]': "k8s-runtime; put the files into an image",
    }.items():
        sandmoat.configure(text)
        assert cause in sandmoat.fails("config", "check"), text


def test_a_virtual_environment_works_in_place(sandmoat):
    venv = sandmoat.home / "venv"
    subprocess.run(["/usr/bin/python3", "-m", "venv", "--without-pip", venv], env={}, check=True)
    [packages] = venv.glob("lib/*/site-packages")
    (packages / "mine.py").write_text("print('mine')")
    sandmoat.configure(f'templates.default = {{ mounts = ["{venv}"], path = ["{venv}/bin"] }}')
    assert sandmoat.sh("bash -lc 'python -c \"import mine\"'").out == "mine\n"


def serve_crate(outside):
    crate = gzip.compress(
        make_tar(
            ("tiny-1.0.0/Cargo.toml", b'[package]\nname = "tiny"\nversion = "1.0.0"\n'),
            ("tiny-1.0.0/src/lib.rs", b'pub const WORDS: &str = "from cargo";'),
        )
    )
    entry = {"name": "tiny", "vers": "1.0.0", "deps": [], "features": {}, "cksum": hashlib.sha256(crate).hexdigest()}
    for path, body in {"/config.json": {"dl": "https://a.test/dl"}, "/ti/ny/tiny": entry, "/dl/tiny": crate}.items():
        outside.routes[path] = lambda handler, request, body=body: handler.reply(body)


@pytest.mark.skipif(not (REAL_HOME / ".rustup/toolchains").exists(), reason="this user has no rustup")
def test_a_mounted_rustup_builds_with_a_new_crate(outside):
    serve_crate(outside)
    server = outside.serve(f"""[templates.default]
        mounts = ["{REAL_HOME}/.rustup:~/.rustup", "{REAL_HOME}/.cargo/bin:/opt/cargo"]
        path = ["/opt/cargo"]
        """)
    run = server.create(allow=["a.test"], env={"CARGO_REGISTRIES_MINE_INDEX": "sparse+https://a.test/"})
    script = """cargo new -q app && cd app && cargo add -q tiny --registry mine &&
        echo 'fn main() { println!("{}", tiny::WORDS) }' >src/main.rs && cargo run -q"""
    assert run.sh(script) == "from cargo\n"


@pytest.mark.skipif(not (REAL_HOME / ".pyenv/version").exists(), reason="this user has chosen no Python in pyenv")
def test_a_mounted_pyenv_installs_with_pip(outside):
    serve_packages(outside)
    pyenv = REAL_HOME / ".pyenv"
    python = pyenv / "versions" / (pyenv / "version").read_text().split()[0]
    server = outside.serve(f'[templates.default]\nmounts = ["{pyenv}"]\npath = ["{python}/bin"]')
    run = server.create(allow=["a.test"], env={"PIP_INDEX_URL": "https://a.test/simple"})
    script = "pip install -q tiny >&2 && python -c 'import sys, tiny; print(sys.prefix)'"
    assert run.sh(script) == f"from pip\n{python}\n"
