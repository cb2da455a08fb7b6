"""Containerfiles, through the real buildah, and the commands that manage images."""

import subprocess

import pytest
from support import BUILD, eventually, make_tar
from test_images import copy_image, make_layout, registry

__all__ = ["registry"]

BASE = "FROM oci:../base\n"


@pytest.fixture
def context(sandmoat):
    make_layout(sandmoat.folder / "base", make_tar(("etc/passwd", b"root:x:0:0::/:/bin/sh\n")))
    (folder := sandmoat.folder / "context").mkdir()
    return folder


def run_on(sandmoat, context, containerfile, script, **options):
    (context / "Containerfile").write_bytes(containerfile.encode())
    return sandmoat.sh(script, "--image", "./context/Containerfile", **options)


def cached(sandmoat):
    return sorted((item["name"].split("@")[0], item["used_by"]) for item in sandmoat.json("image", "list")["items"])


def test_it_is_built_once_and_again_when_it_or_its_context_changes(sandmoat, context):
    text = BASE + "COPY word /opt/\nRUN cat /opt/word /opt/which >/built && busybox chown 7:7 /built\nENV MADE=here\n"
    (context / "word").write_text("one\n")
    first = run_on(sandmoat, context, text, "cat /built; echo $MADE; id -u")
    assert first.out == "one\nfirst\nhere\n1000\n" and "building" in first.err
    (context / "unused").write_text("")
    assert run_on(sandmoat, context, text, "true").err == ""
    (context / "word").write_text("two\n")
    assert run_on(sandmoat, context, text, "cat /built").out == "two\nfirst\n"
    assert run_on(sandmoat, context, text + "RUN echo more >>/built", "cat /built").out == "two\nfirst\nmore\n"
    assert cached(sandmoat) == [(f"{context}/Containerfile", None)]
    assert sandmoat.json("ls", "--project", "default")["items"][0]["image"].startswith(
        f"{context}/Containerfile@sha256:"
    )


def test_one_saved_on_windows_with_stages_and_a_registrys_image_builds(sandmoat, context, registry):
    text = f"""\ufeffARG TAG=1
        FROM {registry}/tiny:${{TAG}} AS first
        RUN cat /opt/which \\
            >/copied
        FROM oci:../base
        COPY --from=first /copied /"""
    assert run_on(sandmoat, context, text.replace("\n", "\r\n"), "cat /copied").out == "second\n"


def test_a_step_gets_nothing_of_the_machine_and_reaches_only_its_own_hosts(sandmoat, context, outside):
    (sandmoat.folder / "private").write_text("the machine's secret")
    for name in ("plain", ".env", "ignored"):
        (context / name).write_text("the machine's secret" * (name != "plain"))
    (context / ".containerignore").write_text("ignored\n")
    (context / "link").symlink_to(sandmoat.folder / "private")
    look = f"""busybox mkdir /seen; exec >/seen/all 2>&1; env; busybox wget -qO- http://a.test/
        busybox wget -qO- http://b.test/; busybox wget -Y off -qO- http://a.test/direct
        cat {sandmoat.folder}/private /copy/link /copy/.env
        cat /proc/[0-9]*/environ /proc/[0-9]*/root{sandmoat.folder}/private
        for way in 'chroot / true' 'mount -t tmpfs x /opt' 'unshare -U true' 'mknod /d b 8 0' 'ip link add type dummy'
        do busybox $way && echo escaped; done; ls -d /proc/[0-9]*/root/usr/bin/buildah 2>&- && echo escaped; true"""
    (context / "look").write_text(look)
    outside.configure('[templates.default]\nsetup_allow = ["a.test"]\nallow = ["b.test"]\nenv.OWN = "secret"')
    text = BASE + "COPY . /copy\nRUN sh /copy/look\n"
    result = run_on(sandmoat, context, text, "ls -A /copy; cat /seen/all", env={"MINE": "secret"})
    assert "as a possible secret that git does not track: .env" in result.err
    seen = result.bytes
    assert (
        seen.startswith(b".containerignore\nContainerfile\nlink\nlook\nplain\n")
        and seen.replace(b"GREETING=hello", b"").count(b"hello") == 2
    ), seen.decode(errors="replace")
    assert b"secret" not in seen and b"escaped" not in seen and outside.sandmoat.env["TOKEN"].encode() not in seen, seen
    assert {request.headers["Host"] for request in outside.requests} == {"a.test"}

    for instruction in (
        "COPY ../private /",
        "COPY link /",
        f"RUN --mount=type=bind,src={sandmoat.folder},target=/m cat /m/private",
    ):
        failed = run_on(sandmoat, context, BASE + instruction, "true", status=125)
        assert "the build of" in failed.err and "machine's secret" not in failed.err


def test_a_failed_build_shows_its_output_and_leaves_nothing(sandmoat, context, outside):
    outside.configure()
    failed = run_on(sandmoat, context, BASE + "RUN echo going; busybox wget -qO- http://a.test/", "true", status=125)
    assert "going" in failed.err and "refused a.test:80, which `setup_allow` can grant" in failed.err
    assert "cannot be read" in run_on(sandmoat, context, "FROM oci-archive:absent.tar", "true", status=125).err
    assert "give only the path" in run_on(sandmoat, context, "FROM oci:../base:latest", "true", status=125).err
    assert "No such file" in sandmoat.fails("run", "--image", "Dockerfile", "--", "true")
    assert (cached(sandmoat), list(sandmoat.state.glob("builds/*"))) == ([], [])


def test_a_server_builds_it_then_runs_the_setup_on_it_and_fills_its_pool(sandmoat, context):
    (context / "Containerfile").write_text(BASE + "RUN echo one >/word")
    server = sandmoat.serve(f"""warm_pool = {{ enabled = true, size = 1 }}
        templates.default = {{ image = "{context}/Containerfile", setup = ["cat /word >~/word"] }}""")
    eventually(lambda: server.get("/v1/pools")["items"][0]["ready"], 120)
    run = server.create(save="work")
    assert (run.created["source"], run.sh("cat ~/word")) == ("pool", "one\n")
    sandmoat("end", run.id)
    assert sandmoat("create", "--from", "work").err == ""

    (context / "Containerfile").write_text(BASE + "RUN echo two >/word")
    assert server.create().sh("cat ~/word") == "two\n"
    assert f"saved with the image {run.created['image']}, but this run has" in sandmoat("create", "--from", "work").err


def test_prune_spares_what_a_run_a_pool_a_snapshot_or_a_template_uses(sandmoat):
    images = {name: str(make_layout(sandmoat.folder / name)) for name in ("run", "pool", "snapshot", "named", "idle")}
    sandmoat.sh("true", "--image", images["snapshot"], "--save", "work")
    sandmoat.sh("true", "--image", images["idle"])
    living = sandmoat.start("run", "--image", images["run"], "--", "sh", "-c", "echo; busybox sleep 99")
    living.stdout.readline()
    server = sandmoat.serve(f'warm_pool = {{ enabled = true, size = 1 }}\ntemplates.default.image = "{images["pool"]}"')
    eventually(lambda: server.get("/v1/pools")["items"][0]["ready"])
    sandmoat.configure(f'templates.other.image = "{images["named"]}"')
    assert "the template other is ready" in sandmoat("image", "build").err

    assert images["idle"] in sandmoat("image", "prune").out
    users = {"run": "sandbox", "pool": "sandbox", "snapshot": "snapshot", "named": "template"}
    assert cached(sandmoat) == sorted((images[name], user) for name, user in users.items())
    assert images["named"] in sandmoat("image", "prune", "--all").out
    assert len(cached(sandmoat)) == 3 and server.create().sh("cat /opt/which") == "first\n"


def test_only_the_newest_copy_of_a_rebuilt_archive_is_kept(sandmoat):
    for number in range(3):
        layout = make_layout(sandmoat.folder / str(number), make_tar(("opt/which", str(number).encode())))
        copy_image(sandmoat, layout, f"oci-archive:{sandmoat.folder}/image.tar")
        assert sandmoat.sh("cat /opt/which", "--image", "image.tar").out == str(number)
    assert len([path for path in (sandmoat.state / "images").iterdir() if path.is_dir()]) == 1


@pytest.mark.package
def test_apt_installs_a_package_that_makes_a_user(sandmoat, outside):
    """On the Debian root that tests/package/start has made, from a repository on loopback."""
    make = """mkdir -p p/DEBIAN p/usr/bin context; printf '#!/bin/sh\\necho installed' >p/usr/bin/tool
        printf '#!/bin/sh\\nuseradd -r tool && install -d -o tool /var/lib/tool' >p/DEBIAN/postinst
        printf 'Package: tool\\nVersion: 1\\nArchitecture: all\\nMaintainer: m\\nDescription: d\\n' >p/DEBIAN/control
        chmod -R 755 p; dpkg-deb -b p tool.deb; dpkg-scanpackages . >Packages"""
    subprocess.run(["sh", "-ec", make], cwd=sandmoat.folder, check=True, capture_output=True)
    root = subprocess.run(["tar", "-C", BUILD / "package/trixie", "-c", "."], capture_output=True, check=True).stdout
    make_layout(sandmoat.folder / "debian", root, env=["PATH=/usr/sbin:/usr/bin"])

    def serve(handler, request):
        file = sandmoat.folder / request.target.rsplit("/")[-1]
        handler.reply(file.read_bytes()) if file.is_file() else handler.reply("", 404)

    outside.routes["/"] = serve
    outside.configure('[templates.default]\nsetup_allow = ["a.test"]')
    text = """FROM oci:../debian
        RUN rm -f /etc/apt/apt.conf.d/* && echo 'deb [trusted=yes] http://a.test/ ./' >/etc/apt/sources.list
        RUN apt-get update && apt-get install -y tool"""
    assert (
        run_on(sandmoat, sandmoat.folder / "context", text, "tool; ls -d /var/lib/tool").out
        == "installed\n/var/lib/tool\n"
    )
