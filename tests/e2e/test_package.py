"""What a stranger gets: the installed tree and its SDK, the .deb, the tarball and a clone.

tests/package/start sets up.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from support import BUILD, ROOT, VERSION, Sandmoat, eventually

pytestmark = pytest.mark.package
KINDS = ["runtime", "store", "egress", "harness", "service"]
MAIN_JOB = ["--", "python3", "-c", "print(6 * 7)"]


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    call("cmake", "--install", BUILD, "--prefix", folder / "first", umask=0o022)
    return (folder / "first").rename(folder / "moved here")


@pytest.fixture
def installed(prefix, tmp_path):
    program = Sandmoat(tmp_path, prefix / "bin/sandmoat")
    yield program
    program.close()


def build_plugin(installed, kind, *change):
    """Runs the commands that `plugins new` prints, but for the last. Returns the library, and that command."""
    name = f"my-{kind}"
    said = installed("plugins", "new", kind, name).out
    if change:
        source = installed.folder / name / "plugin.cpp"
        assert change[0] in source.read_text()
        source.write_text(source.read_text().replace(*change))
    configure, build, test = re.findall(r"^  (c(?:make|test) .*)", said, re.M)
    call("sh", "-ec", f"{configure}; {build}", cwd=installed.folder, env=installed.env)
    return installed.folder / name / f"build/{name}.so", test


def test_a_plugin_of_each_kind_is_made_built_checked_and_used(installed):
    """test_package_runtime.py does this for a runtime."""
    libraries = {}
    for kind in KINDS[1:]:
        libraries[kind], test = build_plugin(installed, kind)
        assert "100% tests passed" in call("sh", "-c", test, cwd=installed.folder, env=installed.env)
    for path in installed.folder.glob("my-*/build/CMakeFiles/*.dir/*.d"):
        assert str(ROOT) not in path.read_text(), "it must need nothing from the checkout"

    chosen = "".join(f'{kind} = "{libraries[kind]}"\n' for kind in KINDS[1:-1])
    server = installed.serve(
        f"""identity.enabled = true
        plugin.my-service.greeting = "Ahoy"
        [plugins]
        {chosen}services = ["{libraries["service"]}"]"""
    )
    run = server.create(services=["my-service"])
    turn = run.prompt("curl -s $SANDMOAT_GATEWAY/services/my-service")
    assert eventually(lambda: run.get(turn)["text"]) == f"Ahoy, {run.id} of default\n"
    assert f"{run.id} is live at" in server.log
    assert b"sandmoat_my_connections_total 1" in server.request("GET", "/metrics").body


@pytest.mark.parametrize("kind", ["auth", "secrets", "policy", "sink"])
def test_the_small_kinds_are_made_built_and_checked_too(installed, kind):
    """The tests of each kind use its template in a server."""
    _, test = build_plugin(installed, kind)
    assert "100% tests passed" in call("sh", "-c", test, cwd=installed.folder, env=installed.env)


@pytest.mark.parametrize(
    ("kind", "right", "wrong", "promise"),
    [
        (
            "store",
            "if (!inner_.activate(live)) return false;",
            'Epoch twin = live; twin.address += " "; if (!inner_.activate(live)) return inner_.activate(twin);',
            "one address has at most one live epoch",
        ),
        (
            "runtime",
            "std::to_string(limits.memory)",
            "std::to_string(GiB)",
            "the memory limit holds",
        ),
        ("egress", "inner_->revoked(run);", "", "`revoked` closes a run's connections, and may be repeated"),
        ("harness", "!permission.allowed", "permission.interrupted", "a tool that is refused does not run"),
        (
            "service",
            'call.record("greet", "");',
            'try { call.record("greet", ""); } catch (...) {}',
            "a request that cannot be recorded has no effect",
        ),
    ],
    ids=lambda value: value if value in KINDS else "",
)
def test_a_faulty_plugin_fails_its_suite(installed, kind, right, wrong, promise):
    library, _ = build_plugin(installed, kind, right, wrong)
    config = installed.folder / f"my-{kind}/check.toml"
    report = json.loads(installed("plugins", "check", library, "--config", config, "--json", status=1).out)
    assert [item["promise"] for item in report["items"] if not item["kept"]] == [promise]


def test_the_tree_has_its_manual_examples_and_completions(prefix):
    render = ["groff", "-man", "-wmac", "-Tascii", "-P-cbou", prefix / "share/man/man1/sandmoat.1"]
    page = subprocess.run(render, capture_output=True)
    assert (page.stderr, b"plugins check" in page.stdout, b"--memory SIZE" in page.stdout) == (b"", True, True)
    assert (prefix / "share/doc/sandmoat/conf/laptop.toml").is_file()
    assert not (prefix / "lib/sandmoat/opencode").exists()
    for line, offered in {"plu": "plugins", "plugins c": "check", "run --im": "--image", "run -- --im": ""}.items():
        script = (
            f'. "$1"; COMP_WORDS=(sandmoat {line}) COMP_CWORD={len(line.split())}; _sandmoat; echo ${{COMPREPLY[*]}}'
        )
        bash = prefix / "share/bash-completion/completions/sandmoat"
        assert call("bash", "-c", script, "bash", bash).strip() == offered
        if "-- " not in line:
            fish = prefix / "share/fish/vendor_completions.d/sandmoat.fish"
            completed = call(
                BUILD / "fish/usr/bin/fish",
                "--no-config",
                "-c",
                f"set fish_function_path $argv[2]; source $argv[1]; complete -C 'sandmoat {line}'",
                fish,
                BUILD / "fish/usr/share/fish/functions",
            )
            assert completed.split() == [offered]


def in_clean_root(script, name="root"):
    """A chroot cannot have user namespaces, so this pivots."""
    enter = """mount --bind "$0" "$0" && cd "$0" && mount -t proc proc proc && mount --rbind /dev dev
        mount --rbind /sys sys && mkdir -p old && pivot_root . old && umount -l /old && exec sh -ec "$1" """
    env = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/root"}
    return call("unshare", "--mount", "sh", "-ec", enter, BUILD / "package" / name, script, env=env)


def test_the_package_runs_the_main_job_in_a_clean_debian_root():
    assert in_clean_root("! command -v g++; sandmoat run -- python3 -c 'print(6 * 7)'") == "42\n"
    assert (
        in_clean_root("ldd /usr/lib/sandmoat/*.so /usr/lib/sandmoat/plugins/*.so | grep -c 'not found' || :") == "0\n"
    )
    # The service's account has ids for its sandboxes. Only systemd would give it a cgroup.
    as_service = """install -d -o sandmoat -m 700 /var/lib/sandmoat; cd /; setpriv --reuid sandmoat --regid sandmoat \
        --init-groups --reset-env sandmoat run --accept no-cgroup -- id -u"""
    assert in_clean_root(as_service) == "1000\n"
    assert in_clean_root("systemd-analyze verify --man=no --recursive-errors=no sandmoat.service 2>&1") == ""
    assert f"Version: {VERSION}" in in_clean_root("dpkg --status sandmoat")
    assert in_clean_root("dpkg --purge sandmoat >/dev/null; ls -d /usr/lib/sandmoat /var/lib/sandmoat || :") == (
        "/var/lib/sandmoat\n"
    )


def test_all_that_is_packed_is_roots_and_readable_by_everyone():
    listed = call("dpkg-deb", "--contents", BUILD / "package/sandmoat.deb")
    listed += call("tar", "-tvf", BUILD / "package/sandmoat.tar.gz")
    kinds = {tuple(line.split()[:2]) for line in listed.splitlines()}
    assert kinds == {(mode, "root/root") for mode in ("drwxr-xr-x", "-rwxr-xr-x", "-rw-r--r--")}


@pytest.fixture(scope="module")
def unpacked():
    """The tarball's program in a clean Debian 13, in a folder whose name is awkward for a shell and for AppArmor."""
    folder = '/opt/my "tools" [{é}*]'
    (BUILD / f"package/trixie{folder}").mkdir()
    call(
        "tar", "-xf", BUILD / "package/sandmoat.tar.gz", "-C", BUILD / f"package/trixie{folder}", "--strip-components=1"
    )
    return shlex.quote(f"{folder}/bin/sandmoat")


@pytest.mark.xdist_group("trixie")
def test_the_tarball_runs_the_main_job_on_debian_13(unpacked):
    job = f"echo 6 >six; {unpacked} run --in six --out results --allow a.test -- sh -c 'expr $(cat six) \\* 7 >out/n'"
    assert in_clean_root(f"cd /tmp; {job}; cat results/n", "trixie") == "42\n"
    # This loads every bundled plugin. The loader names each library as it starts it.
    trace = in_clean_root(f"LD_DEBUG=libs {unpacked} plugins list 2>&1", "trixie")
    brought = {Path(path).name.split(".")[0]: "/bundled/" in path for path in re.findall("calling init: (.*)", trace)}
    assert [brought[name] for name in ("libPocoFoundation", "libpq", "libssl", "libc")] == [True, True, False, False]


@pytest.mark.xdist_group("trixie")
def test_setup_gives_a_user_ids_and_cgroups_once(unpacked):
    uid = 61874
    in_clean_root(
        f"""useradd --uid {uid} --create-home --password '*' --key SUB_UID_COUNT=0 --key SUB_GID_COUNT=0 new
        printf 'other:1000000000:65536' >/etc/subuid; echo 'Defaults !fqdn' >/etc/sudoers.d/all""",
        "trixie",
    )

    def as_user(script):
        become = "setpriv --reuid new --regid new --init-groups --reset-env"
        return in_clean_root(f"cd /; {become} sh -c {shlex.quote(script)} 2>&1 || echo status $?", "trixie")

    try:
        assert "`sandmoat setup` adds one" in as_user(f"{unpacked} run -- true")
        assert "give new the 65536 ids from 1000065536" in as_user(f"{unpacked} setup --dry-run")
        assert re.search(r"status \d+\n$", as_user(f"{unpacked} setup")), "sudo refuses this user"
        assert in_clean_root("cat /etc/subuid", "trixie") == "other:1000000000:65536"

        in_clean_root("echo 'new ALL=(root) NOPASSWD: ALL' >>/etc/sudoers.d/all", "trixie")
        said = as_user(f"{unpacked} setup && {unpacked} setup && {unpacked} run -- id -u")
        assert "Done: give new the 65536 ids" in said and said.endswith("There is nothing to set up.\n1000\n"), said
        assert in_clean_root("cat /etc/subuid", "trixie") == "other:1000000000:65536\nnew:1000065536:65536\n"
    finally:
        call(
            "find",
            "/sys/fs/cgroup",
            "-ignore_readdir_race",
            "-depth",
            "-type",
            "d",
            "-name",
            f"sandmoat-{uid}",
            "-delete",
        )


@pytest.mark.xdist_group("trixie")
def test_setup_writes_an_apparmor_profile_that_the_real_parser_takes(unpacked):
    """Only Ubuntu's kernel has the restriction, so its setting is imitated. test_vm.py loads the profile."""
    said = in_clean_root(
        f"""mount -t tmpfs none /proc/sys/kernel; echo 1 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns
        wrapper=/usr/local/bin/apparmor_parser
        printf '#!/bin/sh\\necho no; exit 1' >$wrapper; chmod +x $wrapper
        {unpacked} setup 2>&1 || ls /etc/apparmor.d | grep -c holder || :
        printf '#!/bin/sh\\nexec /usr/sbin/apparmor_parser --skip-kernel-load --skip-cache "$@"' >$wrapper
        {unpacked} setup && {unpacked} setup""",
        "trixie",
    )
    assert re.match(r"sandmoat: cannot let /opt/my .*: apparmor_parser failed: no\n0\nDone: let /opt/my ", said)
    assert said.endswith(".lib.sandmoat.sandmoat-holder\nThere is nothing to set up.\n")


def test_a_clone_runs_the_main_job(tmp_path):
    (tmp_path / ".gitconfig").write_text("[safe]\ndirectory = *\n")  # Under sudo the checkout is another user's.
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "CCACHE_DIR": str(Path.home() / ".cache/ccache")}
    call("git", "clone", "--quiet", f"file://{ROOT}", tmp_path / "clone", env=env)
    assert call("scripts/run", *MAIN_JOB, cwd=tmp_path / "clone", env=env) == "42\n"
    # That built only what a run needs, which includes the parts for files and for the gateway.
    assert not (tmp_path / "clone/build/lib/sandmoat/http.so").exists()
    refused = "import urllib.request as r\ntry: r.urlopen('http://b.test')\nexcept OSError as error: print(error.code)"
    flags = ["--in", "README.md", "--out", "results", "--allow", "*.a.test"]
    assert call("scripts/run", *flags, "--", "python3", "-c", refused, cwd=tmp_path / "clone", env=env) == "403\n"
    assert "ok  sandbox" in call("scripts/sandmoat", "doctor", cwd=tmp_path / "clone", env=env)
    shutil.rmtree(tmp_path)
