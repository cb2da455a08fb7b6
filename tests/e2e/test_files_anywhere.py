"""The API and `cp` reach what the sandbox's user can reach, and nothing more."""

import io
import os
import random
import re
import socket
import tarfile

import pytest
from repositories import make_repository, state_of, write_files
from support import MiB, eventually, make_tar, read_tar


def file_at(path):
    return "/files/%2F" + path.removeprefix("/")


def test_a_file_by_its_absolute_path(run):
    run.sh("printf chart >/tmp/chart.png; ln -s /tmp scratch")
    for route in (file_at("/tmp/chart.png"), "/files//tmp/chart.png", "/files/scratch/chart.png"):
        assert run.request("GET", route).body == b"chart"
    for name in ("/etc/passwd", "/etc/os-release", "/proc/version", "/proc/sys/kernel/ostype"):
        assert run.request("GET", file_at(name)).body.decode() == run.sh(f"cat {name}") != ""
    run.request("PUT", file_at("/home/agent/new/folder/f"), b"1")
    run.request("PUT", file_at("/workspace/f"), b"2")
    run.request("PUT", "/archive/%2Ftmp/unpacked", make_tar(("f", b"3")))
    run.request("PUT", "/archive/%2F", make_tar(("tmp/f", b"4")))
    assert run.sh("cat ~/new/folder/f f /tmp/unpacked/f /tmp/f") == "1234"
    assert read_tar(run.request("GET", "/archive/%2Ftmp/unpacked/").body) == {"f": b"3"}
    assert {"tmp", "usr", "workspace"} <= {item["name"] for item in run.get(file_at("/"))["items"]}
    run.request("DELETE", file_at("/home/agent/new"))
    run.get(file_at("/home/agent/new/"), status=404)

    def named(kind):
        return [event["data"]["path"] for event in run.events(kind)]

    assert named("files.written") == ["/home/agent/new/folder/f", "f", "/tmp/unpacked", "/tmp/f"]
    assert named("files.deleted") == ["/home/agent/new"]
    eventually(lambda: {"/tmp/chart.png", "/etc/passwd", "/tmp/unpacked"} <= set(named("files.read")))


def test_the_errors_are_those_of_the_sandboxs_user(run):
    run.sh("""cd /tmp; mkdir closed; echo old | tee locked frozen closed/f; chmod 0 locked closed; chmod 444 frozen
        ln -s loop loop; cp /bin/sleep busy; ln busy busy-too""")
    run.spawn("exec /tmp/busy 600")
    eventually(lambda: run.exec("true >>/tmp/busy")["exit_code"] != 0)
    for method, path, status, cause in [
        ("GET", "/tmp/missing", 404, "/tmp/missing: No such file"),
        ("GET", "/tmp/locked", 403, "Permission denied"),
        ("GET", "/tmp/closed/f", 403, "Permission denied"),
        ("GET", "/tmp/closed/", 403, "Permission denied"),
        ("GET", "/tmp/frozen/f", 409, "Not a directory"),
        ("GET", "/tmp/loop", 409, "Too many levels"),
        ("GET", "/tmp/../etc/passwd", 400, "'..'"),
        ("PUT", "/tmp/frozen", 403, "Permission denied"),
        ("PUT", "/tmp/busy", 409, "Text file busy"),
        ("PUT", "/tmp", 409, "Is a directory"),
        ("PUT", "/usr/new", 403, "Read-only"),
        ("PUT", "/usr/new/folder/", 403, "Read-only"),
        ("PUT", "/.sandmoat/guest", 403, ""),
        ("DELETE", "/etc/passwd", 403, ""),
        ("DELETE", "/tmp", 403, ""),
        ("DELETE", "/", 400, "cannot be deleted"),
        ("DELETE", "/workspace", 400, "cannot be deleted"),
    ]:
        assert cause in run.request(method, file_at(path), status=status).json["detail"], path
    assert run.sh("cat /tmp/frozen") == "old\n"


def test_no_path_leads_to_the_guests_own_memory_descriptors_or_environment(run):
    run.sh("ln -s /proc/1 one; ln -s /proc proc; ln -s ../proc/self/environ environ; ln -s one/task/1/../../mem mem")
    # This process holds, as its folder and as a descriptor, what only the guest can open.
    holder = """import os, time
os.set_inheritable(os.dup2(os.open("/proc/1/environ", os.O_PATH), 9), True)
os.chdir("/proc/1")
os.symlink(f"/proc/{os.getpid()}", "/workspace/holder")
time.sleep(600)"""
    run.post("/processes", {"argv": ["python3", "-c", holder]})
    eventually(lambda: run.exec("test -L holder")["exit_code"] == 0)
    folders = ["/proc/self", "/proc/thread-self", "/proc/1", "/proc/1/task/1", "/workspace/one", "/workspace/proc/1"]
    folders += ["/workspace/holder/cwd", "/workspace/holder/root/proc/self"]
    files = [f"{folder}/{name}" for folder in folders for name in ("environ", "mem", "maps", "fd/0", "cwd/out")]
    files += ["/dev/fd/3", "/dev/stdin", "/workspace/environ", "/workspace/mem", "/workspace/holder/fd/9"]
    for path in files:
        run.get(file_at(path), status=403)
        run.request("PUT", file_at(path), b"1000", status=403)
        run.get(f"/archive/%2F{path[1:]}?follow=true", status=403)
    for path in [*folders, "/dev/fd"]:
        run.get(file_at(path + "/"), status=403)
        run.request("DELETE", file_at(path + "/environ"), status=403)
        run.request("PUT", f"/archive/%2F{path[1:]}", make_tar(("oom_score_adj", b"1000")), status=403)
    run.request("PUT", "/archive/%2F?follow=true", make_tar(("proc/self/oom_score_adj", b"1000")), status=403)
    hard_link = make_tar(("tmp/stolen", {"type": tarfile.LNKTYPE, "linkname": "proc/1/environ"}))
    run.request("PUT", "/archive/%2F", hard_link, status=409)
    assert read_tar(run.request("GET", "/archive/%2Fproc/?all=true").body) == {".": tarfile.FIFOTYPE}
    assert b"python3" in run.request("GET", "/files/holder/cmdline").body


def test_nothing_special_holds_the_guest_up_or_is_sent_without_end(run):
    run.sh("mkfifo /tmp/pipe; ln -s /dev/zero zero; echo old >leased; ln leased leased-too")
    holder = """import fcntl, os, signal, time
signal.signal(signal.SIGIO, signal.SIG_IGN)
fcntl.fcntl(os.open("leased", os.O_RDWR), fcntl.F_SETLEASE, fcntl.F_WRLCK)
os.symlink(f"/proc/{os.getpid()}", "holder")
time.sleep(600)"""
    run.post("/processes", {"argv": ["python3", "-c", holder]})
    eventually(lambda: run.exec("test -L holder")["exit_code"] == 0)
    for path in ("/tmp/pipe", "/dev/zero", "/dev/urandom", "/dev/ptmx", "/workspace/zero"):
        assert "a device, pipe or socket" in run.get(file_at(path), status=409)["detail"]
        assert "a device, pipe or socket" in run.request("PUT", file_at(path), b"x", status=409).json["detail"]
    run.get("/files/leased", status=409)
    run.request("PUT", "/files/leased", b"x", status=409)
    assert "larger than 1MiB" in run.get("/files/holder/pagemap", status=409)["detail"]
    assert "in /proc" in run.request("PUT", "/files/holder/comm", b"x", status=409).json["detail"]
    assert read_tar(run.request("GET", "/archive/%2Fdev/?all=true").body)["zero"] == tarfile.FIFOTYPE
    assert run.sh("echo alive") == "alive\n"


@pytest.mark.parametrize("way", ["api", "cp", "stdin"])
def test_a_write_leaves_a_file_as_cat_would(sandmoat, run, way):
    prepare = """mkdir -p {0}/fixed; cd {0}; echo a long old text | tee script private target one fixed/f
        chmod 755 script; chmod 600 private; chmod 555 fixed; ln -s target link; ln -s absent dangling; ln one two"""
    run.sh(prepare.format("written") + "; cd ..; " + prepare.format("expected"))
    (sandmoat.folder / "new").write_text("new\n")
    for name in ("script", "private", "link", "dangling", "one", "fixed/f", "fresh"):
        run.sh(f"echo new | cat >expected/{name}")
        if way == "api":
            run.request("PUT", f"/files/written/{name}", b"new\n")
        else:
            sandmoat("cp", "new" if way == "cp" else "-", f"{run.id}:written/{name}", input=b"new\n")
    show = "cd {}; find . -printf '%p %y %m %n %l\\n' | sort; grep -r . | sort"
    assert run.sh(show.format("written")) == run.sh(show.format("expected"))
    run.request("PUT", "/files/written/two?executable=true", b"")
    assert run.sh("stat -c '%a %s' written/one") == "755 0\n"


def test_a_folder_that_is_copied_again_replaces_its_read_only_files(sandmoat, run):
    write_files(sandmoat.folder, {"folder/object": "new"})
    run.sh("mkdir folder; echo old >folder/object; chmod 444 folder/object")
    assert "Permission denied" in sandmoat.fails("cp", "folder/object", f"{run.id}:folder/")
    sandmoat("cp", "folder", f"{run.id}:")
    assert run.sh("cat folder/object") == "new"


def test_a_broken_upload_over_a_link_or_a_hard_link_changes_nothing(server):
    run = server.create()
    run.sh("printf old | tee one target; ln one two; ln -s target link")
    for name in ("one", "link"):
        with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
            head = f"PUT {run.path}/files/{name} HTTP/1.1\r\nAuthorization: Bearer {server.key}\r\n"
            connection.sendall(f"{head}Content-Length: 100\r\n\r\nhalf".encode())
            connection.shutdown(socket.SHUT_WR)
            assert connection.recv(12) == b"HTTP/1.1 400"
    eventually(lambda: run.sh("ls -A; cat two target").split() == ["link", "one", "out", "target", "two", "oldold"])


def test_a_hard_link_without_room_for_its_new_contents_keeps_the_old(server):
    run = server.create(limits={"disk": "8MiB"})
    run.sh("printf old >one; ln one two")
    run.request("PUT", "/files/one", bytes(5 * MiB), status=507)
    assert run.sh("cat two") == "old"
    data = random.Random(1).randbytes(3 * MiB + 1)
    run.request("PUT", "/files/one", data)
    assert run.request("GET", "/files/two").body == data


def test_too_many_files_name_the_limit_on_files(sandmoat):
    write_files(sandmoat.folder / "many", dict.fromkeys(map(str, range(1100)), ""))
    said = sandmoat.fails("run", "--disk", "1MiB", "--in", "many", "--", "true")
    assert re.search(r"limit of 1\d{3} files and folders, which a larger --disk raises", said)
    assert sandmoat.sh("ls many | wc -l", "--disk", "16MiB", "--in", "many").out == "1100\n"


def test_a_name_that_is_not_utf8_is_listed_so_that_it_can_be_read(run):
    run.sh("""mkdir names; printf raw >"names/$(printf 'a\\377%%')"; touch names/é""")
    raw, plain = run.get("/files/names/")["items"]
    assert "encoded_name" not in plain and raw["name"] == "a\ufffd%"
    assert run.request("GET", "/files/names/" + raw["encoded_name"]).body == b"raw"


def test_cp_takes_any_path(sandmoat, run):
    write_files(sandmoat.folder, {"folder/a": "a", "note": "note"})
    run.sh("printf chart >/tmp/chart.png; ln -s chart.png /tmp/latest")
    for source, target in [("note", "/tmp"), ("note", "~"), ("folder", "~/.config/"), ("folder/.", "/tmp/b")]:
        sandmoat("cp", source, f"{run.id}:{target}")
    sandmoat("cp", "note", f"{run.id}:./~")
    assert run.sh("cat /tmp/note ~/note ~/.config/folder/a /tmp/b/a ./~") == "notenoteaanote"
    for source in ("/tmp/chart.png", "/tmp/latest", "~/.config"):
        sandmoat("cp", f"{run.id}:{source}", "back/")
    chart = (b"chart", False)
    assert state_of(sandmoat.folder / "back") == {
        "chart.png": chart,
        "latest": chart,
        ".config/folder/a": (b"a", False),
    }
    assert "Read-only" in sandmoat.fails("cp", "note", f"{run.id}:/usr")

    data = random.Random(1).randbytes(10 * MiB)
    sandmoat("cp", "-", f"{run.id}:/tmp/piped", input=data)
    assert sandmoat("cp", f"{run.id}:/tmp/piped", "-").bytes == data


def test_an_input_can_go_outside_the_workspace_and_is_then_no_part_of_the_patch(sandmoat):
    make_repository(sandmoat, {"a": "1\n"})
    write_files(sandmoat.folder, {"file": "[user]\nname = Ada\n", "data/x": "x\n"})
    flags = ["--in", "file:~/.gitconfig", "--in", "data:/tmp/", "--in", "repo", "--patch", "p", "--bundle", "b"]
    result = sandmoat.sh("git config --global user.name; cat /tmp/data/x; ls; echo 2 | tee repo/a >/tmp/data/x", *flags)
    assert result.out.split() == ["Ada", "x", "out", "repo"]
    assert "1 file has changed\n  M a\n" in result.err and "not returned" not in result.err
    assert "Read-only" in sandmoat.fails("run", "--in", "file:/usr/file", "--", "true")


KEPT = {
    "latest": "v1/file",
    "v1/up": "../latest",
    "folder": "./v1/",
    "to-link": "folder",
    "round": "v1/../v1/file",
    "here": ".",
    "v1/top": "..",
    "dangling": "v1/not-yet",
}
REFUSED = {
    "through": "folder/file",
    "through-nothing": "not/yet",
    "through-file": "v1/file/x",
    "absolute": "/workspace/out/v1",
    "parent": "..",
    "v1/far": "../../out/v1",
    "chain": "here/..",
    "longer": "v1/top/v1/top/../secret",
    "later": "not/../..",
    "loop": "loop",
    "to-theirs": "theirs/secret",
    "round-to-theirs": "here/folder/top/theirs",
    "to-mine": "mine",
    "to-refused": "parent/secret/../x",
}


@pytest.mark.parametrize("way", ["--out", "cp"])
def test_a_link_comes_back_only_if_it_stays_within_what_is_copied(sandmoat, run, way):
    write_files(sandmoat.folder, {"secret": "secret", "results/out/mine": "mine"})
    results = sandmoat.folder / "results/out"
    (results / "theirs").symlink_to(sandmoat.folder)
    before = state_of(results)
    links = "".join(f"; ln -s {target} {name}" for name, target in (KEPT | REFUSED).items())
    run.sh("cd out; mkdir v1; printf 1 >v1/file" + links)
    said = sandmoat(*(["cp", f"{run.id}:out", "results"] if way == "cp" else ["end", run.id, "--out", results])).err
    assert state_of(results) == before | KEPT | {"v1/file": (b"1", False)}
    assert all(f"'out/{name}': a link that leads out" in said for name in REFUSED)
    assert (results / "v1/up").read_text() == "1"


def used_destination(folder):
    """A folder that already has a file of the user's, and a link of theirs that leads out."""
    write_files(folder, {"secret": "secret", "results/mine": "mine"})
    (folder / "results/theirs").symlink_to(folder)
    return folder / "results"


def require_nothing_shown(results):
    for name in state_of(results).keys() - {"mine", "theirs"}:
        end = os.path.realpath(results / name)
        assert os.path.commonpath([end, results]) == str(results) and end != str(results / "mine"), name


# In each, `h` is something that the second download can replace.
FIRST_DOWNLOADS = [
    "ln -s h/mine a; ln -s h/theirs/secret b",
    "touch h; ln -s h/mine a; ln -s h/theirs/secret b",
    "mkdir v; touch v/mine v/theirs; ln -s v h; ln -s h/mine a; ln -s h/theirs b",
    "ln -s x a; ln -s y b; ln -s z c",
]
SECOND_DOWNLOAD = "rm -r ./*; ln -s . h; ln -s mine x; ln -s theirs y; ln -s .. z"


@pytest.mark.parametrize("first", FIRST_DOWNLOADS)
def test_a_second_download_cannot_turn_a_link_of_the_first(sandmoat, first):
    results = used_destination(sandmoat.folder)
    for script in (first, SECOND_DOWNLOAD):
        sandmoat.sh(f"cd out; touch kept; {script}", "--out", results)
    require_nothing_shown(results)


def test_no_series_of_downloads_makes_a_link_that_leads_out_or_writes_through_one(sandmoat, run):
    chance, results = random.Random(1), used_destination(sandmoat.folder / "deep")
    for _ in range(12):
        folders, members = ["."], {}
        for _ in range(30):
            name = f"{chance.choice(folders)}/{chance.choice('abcd')}"
            target = "/".join(chance.choices(["a", "b", "c", "..", ".", "mine", "theirs"], k=chance.randint(1, 4)))
            if name not in members and chance.random() < 0.4:
                folders.append(name)
                members[name] = {"type": tarfile.DIRTYPE}
            members.setdefault(name, {"type": tarfile.SYMTYPE, "linkname": target})
        run.request("DELETE", "/files/out")
        run.request("PUT", "/archive/out", make_tar(*members.items()))
        sandmoat("cp", f"{run.id}:out/.", results, status=None)
        require_nothing_shown(results)
    assert len(state_of(results)) > 2 and sorted(os.listdir(results.parent)) == ["results", "secret"]


def test_a_small_disk_limits_only_what_is_copied_from_the_volume(server):
    run = server.create(limits={"disk": "1MiB"})
    python = run.sh("readlink -f /usr/bin/python3").strip()
    size = int(run.sh(f"stat -c %s {python}"))
    assert size > MiB
    run.sh(f"ln -s {python} python; cd /var/tmp; truncate -s 2M sparse; head -c 600K /dev/zero >a; ln a b")
    for route in (file_at(python), "/files/python"):
        assert len(run.request("GET", route).body) == size
    assert "`disk` limit" in run.get(file_at("/var/tmp/sparse"), status=409)["detail"]
    for folder in ("/var/tmp", "/var"):
        with tarfile.open(fileobj=io.BytesIO(run.request("GET", f"/archive/%2F{folder[1:]}/").body)) as archive:
            names = {name.removeprefix("tmp/") for name in archive.getnames()}
        assert names & {"a", "b", "sparse"} == {"a"}
    folder = run.sh("python3 -c 'import encodings; print(*encodings.__path__)'").strip()
    with tarfile.open(fileobj=io.BytesIO(run.request("GET", f"/archive/%2F{folder[1:]}/").body)) as archive:
        assert sum(member.size for member in archive) > MiB
