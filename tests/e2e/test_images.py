"""Images on the local runtime, through the real skopeo, umoci and Debian's docker-registry."""

import hashlib
import json
import re
import signal
import socket
import subprocess
import tarfile
from pathlib import Path

import pytest
from support import BUILD, MiB, eventually, make_tar

REGISTRY = BUILD / "docker-registry/usr/bin/docker-registry"
TOOLS = ["sh", "cat", "ls", "id", "touch", "grep", "env"]
FOLDER = {"type": tarfile.DIRTYPE, "mode": 0o755}


def link(target):
    return {"type": tarfile.SYMTYPE, "linkname": str(target)}


def base_layer():
    return make_tar(
        ("bin", FOLDER),
        ("bin/busybox", Path("/bin/busybox").read_bytes(), {"mode": 0o4755}),
        *((f"bin/{name}", link("busybox")) for name in TOOLS),
        ("opt", FOLDER | {"mode": 0o555}),
        ("opt/gone", b""),
        ("opt/which", b"first\n"),
    )


def make_layout(folder, *layers, env=("GREETING=hello", "PATH=/bin:/opt", "HOME=/root")):
    def blob(data, kind):
        digest = hashlib.sha256(data := data if isinstance(data, bytes) else json.dumps(data).encode()).hexdigest()
        (folder / "blobs/sha256" / digest).write_bytes(data)
        return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": f"sha256:{digest}", "size": len(data)}

    (folder / "blobs/sha256").mkdir(parents=True)
    stored = [blob(layer, "layer.v1.tar") for layer in (base_layer(), *layers)]
    rootfs = {"type": "layers", "diff_ids": [layer["digest"] for layer in stored]}
    config = blob({"architecture": "amd64", "os": "linux", "config": {"Env": env}, "rootfs": rootfs}, "config.v1+json")
    manifest = blob({"schemaVersion": 2, "config": config, "layers": stored}, "manifest.v1+json")
    (folder / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [manifest]}))
    (folder / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
    return folder


def copy_image(sandmoat, layout, target):
    command = ["skopeo", "copy", "--quiet", "--dest-tls-verify=false", f"oci:{layout}", target]
    subprocess.run(command, env=sandmoat.env, check=True, timeout=60)


@pytest.fixture
def registry(sandmoat):
    """Its address. It has the image `tiny:1`."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    storage = {"filesystem": {"rootdirectory": str(sandmoat.folder / "registry")}}
    config, log = sandmoat.folder / "registry.yml", sandmoat.folder / "registry.log"
    config.write_text(json.dumps({"version": "0.1", "storage": storage, "http": {"addr": address}}))
    with log.open("w") as output:
        process = subprocess.Popen([REGISTRY, "serve", config], env={}, stdout=output, stderr=output)
    try:
        eventually(lambda: "listening on" in log.read_text())
        second = make_tar(("opt/.wh.gone", b""), ("opt/which", b"second\n"))
        copy_image(sandmoat, make_layout(sandmoat.folder / "tiny", second), f"docker://{address}/tiny:1")
        sandmoat.always += f'plugin.local-runtime.insecure_registries = ["{address}"]\n'
        sandmoat.configure("")
        yield address
    finally:
        process.kill()
        process.wait()


def test_an_image_is_pulled_once_and_shows_its_progress(sandmoat, registry):
    script = "cat /opt/which; ls /opt; echo $GREETING $HOME $PATH; id -u; ls /usr 2>&1; touch /opt/x 2>&1; touch ~/x"
    runs = [sandmoat.start("run", "--image", f"{registry}/tiny:1", "--", "sh", "-c", script) for _ in range(4)]
    results = [[text.decode() for text in run.communicate(timeout=120)] for run in runs]
    expected = (
        "second\nwhich\nhello /home/agent /home/agent/.local/bin:/.sandmoat/bin:/bin:/opt\n1000\n"
        "ls: /usr: No such file or directory\ntouch: /opt/x: Read-only file system\n"
    )
    assert [out for out, _ in results] == [expected] * 4, results
    [told] = [err for _, err in results if "fetching" in err]
    assert re.search(r"fetching .*tiny:1\n(sandmoat: Copying .*\n)+sandmoat: unpacking", told)

    requests = (sandmoat.folder / "registry.log").read_text().count("GET /v2/tiny/")
    again = sandmoat.sh("echo $GREETING", "--image", f"docker://{registry}/tiny:1", "--env", "GREETING=mine")
    assert (again.out, again.err) == ("mine\n", "")
    assert (sandmoat.folder / "registry.log").read_text().count("GET /v2/tiny/") == requests > 0


def test_a_template_has_its_image_pooled_and_with_identity(sandmoat, registry):
    server = sandmoat.serve(
        f"""identity.enabled = true
        warm_pool = {{ enabled = true, size = 1 }}
        templates.default.image = "{registry}/tiny:1"
        templates.absent.image = "{registry}/absent:1"
        """
    )
    eventually(lambda: any(pool["ready"] for pool in server.get("/v1/pools")["items"]))
    run = server.create()
    assert (run.created["source"], run.sh("cat /opt/which; echo $GREETING")) == ("pool", "second\nhello\n")
    problem = server.post("/v1/runs", {"template": "absent"}, status=502)
    assert re.search("absent:1 cannot be fetched: .*manifest unknown", problem["detail"])
    eventually(lambda: "`templates.absent`" in server.log)
    refused = sandmoat.fails("run", "--server", server.url, "--image", "/", "--", "true")
    assert "operator's choice" in refused
    server.post("/v1/runs", {"image": "/"}, status=400)


def test_a_registry_must_have_verified_tls_unless_it_is_named(sandmoat, registry):
    sandmoat.always = ""
    sandmoat.configure("")
    assert "HTTPS" in sandmoat.fails("run", "--image", f"{registry}/tiny:1", "--", "true")
    assert [path.suffix for path in (sandmoat.state / "images").iterdir()] == [".lock"]


@pytest.mark.parametrize("form", ["oci-archive", "docker-archive", "layout", "folder"])
def test_an_image_may_be_a_file_or_a_folder(sandmoat, form):
    image = make_layout(sandmoat.folder / "layout")
    if form == "folder":
        (sandmoat.folder / "base.tar").write_bytes(base_layer())
        (image := sandmoat.folder / "root").mkdir(mode=0o755)
        subprocess.run(["tar", "-xf", "../base.tar", "--no-same-permissions"], cwd=image, check=True, umask=0o022)
        (image / "opt").chmod(0o755)
    elif form != "layout":
        copy_image(sandmoat, image, f"{form}:{sandmoat.folder}/image.tar")
        image = sandmoat.folder / "image.tar"
    named = image.rename(sandmoat.folder / "an image: é")
    assert sandmoat.sh("cat /opt/which", "--image", f"./{named.name}").out == "first\n"
    config = sandmoat.configure('templates.default.image = "../../../an image: é"')
    assert sandmoat.sh("cat /opt/which", "--config", config).err == ""


def test_an_image_may_have_zstd_layers(sandmoat):
    layout, packed = make_layout(sandmoat.folder / "layout"), sandmoat.folder / "zstd"
    command = ["skopeo", "copy", "--quiet", "--dest-compress-format=zstd", f"oci:{layout}", f"oci:{packed}"]
    subprocess.run(command, env=sandmoat.env, check=True, timeout=60)
    assert any(b"tar+zstd" in blob.read_bytes() for blob in packed.glob("blobs/*/*"))
    assert sandmoat.sh("cat /opt/which", "--image", packed).out == "first\n"


def test_an_image_keeps_its_var_its_folders_in_run_and_its_login_scripts(sandmoat):
    layer = make_tar(
        *((name, FOLDER) for name in ("etc", "etc/profile.d", "var", "var/lib", "run", "run/mysqld")),
        ("etc/profile", Path("/usr/share/base-files/profile").read_bytes()),
        ("etc/profile.d/tool.sh", b"PATH=$PATH:/tool"),
        ("var/lib/data", b"kept\n"),
    )
    script = "touch /var/run/mysqld/x /var/tmp/x && cat /var/lib/data && sh -lc 'echo $PATH'"
    assert sandmoat.sh(script, "--image", make_layout(sandmoat.folder / "image", layer)).out == (
        "kept\n/home/agent/.local/bin:/.sandmoat/bin:/bin:/opt:/tool\n"
    )


def open_image(sandmoat):
    open_folder, open_file = FOLDER | {"mode": 0o777}, {"mode": 0o666}
    layer = make_tar(
        *((name, FOLDER) for name in ("etc", "var", "var/log", "srv")),
        *((name, open_folder) for name in ("go", "go/bin", "srv/a,b:c", "srv/a,b:c/deep")),
        ("srv/a,b:c/closed", FOLDER),
        ("srv/a,b:c/closed/inner", open_folder),
        ("srv/a,b:c/settings", b"old\n", open_file),
        ("srv/a,b:c/fixed", b"fixed\n"),
        ("srv/a,b:c/large", bytes(MiB), open_file),
        ("srv/a,b:c/link", link("/etc")),
        ("var/log/app", b"old\n", open_file),
        ("etc/passwd", b"", open_file),
    )
    return make_layout(sandmoat.folder / "image", layer)


def test_what_an_image_lets_all_write_is_writable_and_dies_with_the_run(sandmoat):
    image = open_image(sandmoat)
    script = """set -e; cd /srv/a*; ls /go/bin deep; busybox mkdir /go/pkg; touch /go/bin/tool deep/x closed/inner/x
        echo new >>settings; echo new >>/var/log/app; cat settings /var/log/app fixed; busybox rm large
        for path in fixed closed/x /srv/x /var/log/x /etc/passwd; do touch $path 2>&- && echo $path; done; id -un"""
    for _ in range(2):
        assert sandmoat.sh(script, "--image", image).out == "/go/bin:\n\ndeep:\nold\nnew\nold\nnew\nfixed\nagent\n"


def test_an_images_writable_folders_count_toward_the_disk(sandmoat):
    script = "for f in /workspace /go /srv/a*; do busybox head -c 3000000 /dev/zero >$f/f && echo $f; done"
    result = sandmoat.sh(script, "--image", open_image(sandmoat), "--disk", "8MiB", status=1)
    assert result.out.split() == ["/workspace", "/go"] and "--disk" in result.err


def test_a_writable_folder_that_has_become_a_link_leads_nowhere_on_the_host(sandmoat):
    (sandmoat.folder / "base.tar").write_bytes(base_layer())
    (image := sandmoat.folder / "root").mkdir(mode=0o755)
    subprocess.run(["tar", "-xf", "../base.tar", "--no-same-permissions"], cwd=image, check=True, umask=0o022)
    (image / "opt").chmod(0o755)
    (image / "opt/cache").mkdir()
    (image / "opt/cache").chmod(0o777)
    (image / "opt/cache/closed").write_text("")
    sandmoat.sh("touch /opt/cache/x", "--image", image)
    (image / "opt/cache/closed").unlink()
    (image / "opt/cache").rmdir()
    (image / "opt/cache").symlink_to("/var/tmp")
    assert sandmoat.sh("ls -A /opt/cache/", "--image", image).out == ""


def test_an_archive_that_changes_is_unpacked_again(sandmoat):
    for word in ("one", "two"):
        layout = make_layout(sandmoat.folder / word, make_tar(("opt/which", word.encode())))
        copy_image(sandmoat, layout, f"oci-archive:{sandmoat.folder}/image.tar")
        assert sandmoat.sh("cat /opt/which", "--image", "image.tar").out == word


@pytest.mark.parametrize(
    "trap", ["etc", "etc/ssl", "etc/passwd", "etc/profile.d", "var", "run", "home", "workspace", ".sandmoat", "usr"]
)
def test_an_images_links_lead_nowhere_on_the_host(sandmoat, trap):
    (sandmoat.folder / "private").mkdir()
    null = {"type": tarfile.CHRTYPE, "devmajor": 1, "devminor": 5, "mode": 0o666}
    bait = link("/etc/passwd-" if trap == "etc/passwd" else "/etc")
    layer = make_tar((trap, bait), ("zero", null), ("out", link(sandmoat.folder / "private")), ("out/x", b""))
    image = make_layout(sandmoat.folder / "image", layer)
    script = "touch /workspace/a ~/b && ! ls /*/shadow /etc/*/shadow 2>/dev/null | grep . && cat /zero"
    assert sandmoat.sh(f"{script} && id && grep CapEff /proc/self/status", "--image", image).out == (
        "uid=1000(agent) gid=1000(agent)\nCapEff:\t0000000000000000\n"
    )
    assert list((sandmoat.folder / "private").iterdir()) == []


def test_a_bad_image_names_its_cause(sandmoat):
    (sandmoat.folder / "junk.tar").write_text("junk")
    (sandmoat.folder / "closed").mkdir(mode=0o700)
    crowded = make_layout(sandmoat.folder / "crowded", make_tar(*((f"f{i}", b"") for i in range(1001))))
    for image, cause in {
        "./absent": "No such file",
        "junk.tar": "junk.tar cannot be fetched",
        "/dev/null": "neither a folder nor an archive",
        "./closed": "must be readable by all users",
        "a b": "must be a reference",
        "": "it is empty",
        str(crowded): "over 1000 entries",
    }.items():
        assert cause in sandmoat.fails("run", "--image", image, "--", "true")


def test_ctrl_c_ends_a_pull_and_leaves_no_draft(sandmoat):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(60)
        process = sandmoat.start("run", "--image", f"127.0.0.1:{silent.getsockname()[1]}/tiny", "--", "true")
        with silent.accept()[0]:
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 128 + signal.SIGINT
    assert [path.suffix for path in (sandmoat.state / "images").iterdir()] == [".lock"]
