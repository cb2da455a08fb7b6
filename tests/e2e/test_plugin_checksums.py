"""A pin on a plugin covers all of its code, and the SDK's digest covers its layout."""

import hashlib
import shutil
import subprocess

import pytest
from support import BUILD, FIXTURES, PROGRAM, ROOT, Sandmoat, eventually

KINDS = {"egress-proxy": "egress", "local-runtime": "runtime", "harness-opencode": "harness"}
ASK = "curl -s -o /dev/null -w '%{http_code}' $SANDMOAT_GATEWAY/nothing || true"


@pytest.fixture
def helpers(tmp_path):
    """The helper folder of an installation that a test may change."""
    folder = tmp_path / "installed/lib/sandmoat"
    large = ("opencode", "agent-browser")
    shutil.copytree(BUILD / "lib/sandmoat", folder, ignore=lambda at, _: large if at.endswith("lib/sandmoat") else ())
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def installed(tmp_path, helpers):
    (tmp_path / "installed/bin").mkdir()
    program = Sandmoat(tmp_path, shutil.copy(PROGRAM, tmp_path / "installed/bin"))
    yield program
    program.close()


def pinned(helpers, plugin):
    digest = hashlib.sha256((helpers / f"plugins/{plugin}.so").read_bytes()).hexdigest()
    return f'plugins.{KINDS[plugin]} = {{ path = "{plugin}", sha256 = "{digest}" }}\n'


def change(path):
    """The file still works afterwards, so only a checksum can tell."""
    with path.open("ab") as file:
        file.write(b"\n")


@pytest.mark.parametrize(
    ("plugin", "part", "file"),
    [
        ("egress-proxy", "gateway.so", ""),
        ("local-runtime", "sandmoat-holder", ""),
        ("local-runtime", "sandmoat-guest", ""),
        ("local-runtime", "sandmoat-scope", ""),
        ("local-runtime", "seccomp-calls.bpf", ""),
        ("local-runtime", "seccomp-arguments.bpf", ""),
        ("harness-opencode", "opencode-home", "opencode/plugin/sandmoat.js"),
        ("harness-opencode", "opencode-home", "opencode/plugin/added.js"),
    ],
)
def test_a_pin_covers_the_parts_of_a_plugin(installed, helpers, plugin, part, file):
    installed.configure(pinned(helpers, plugin))
    installed("config", "check")
    change(helpers / part / file)
    assert f"{part} has the SHA-256" in installed.fails("config", "check")
    installed.configure(f'plugins.{KINDS[plugin]} = "{plugin}"')
    installed("config", "check")


def test_a_library_that_changes_before_its_first_use_is_not_loaded(installed, helpers):
    server = installed.serve(pinned(helpers, "egress-proxy"))
    run, original = server.create(), (helpers / "gateway.so").read_bytes()
    change(helpers / "gateway.so")
    assert run.sh(ASK) == "000"
    eventually(lambda: "gateway.so has the SHA-256" in server.log)
    (helpers / "gateway.so").write_bytes(original)
    assert run.sh(ASK).startswith("4")
    # What runs is the copy that was checked, so a later write to the file does not reach it.
    (helpers / "gateway.so").write_bytes(bytes(len(original)))
    assert run.sh(ASK).startswith("4")


def test_a_program_that_changes_under_a_server_is_not_started(installed, helpers):
    server = installed.serve(pinned(helpers, "local-runtime"))
    server.create()
    shutil.copy(helpers / "sandmoat-holder", helpers / "new")
    change(helpers / "new")
    (helpers / "new").replace(helpers / "sandmoat-holder")
    with server.open("POST", "/v1/runs", {}) as response:
        assert response.status >= 400 and b"sandmoat-holder has the SHA-256" in response.read()


def test_an_instance_and_what_it_wraps_have_pins_of_their_own(sandmoat):
    wrapper, wrong = FIXTURES / "harness-wrapper.so", "0" * 64
    right = hashlib.sha256(wrapper.read_bytes()).hexdigest()
    config = f'plugins.harness = "a"\n[plugin.a]\nuse = {{ path = "{wrapper}", sha256 = "{right}" }}\n'
    sandmoat.configure(config)
    sandmoat("config", "check")
    sandmoat.configure(config.replace(right, wrong))
    assert "harness-wrapper.so has the SHA-256" in sandmoat.fails("config", "check")
    sandmoat.configure(config + f'wraps = {{ path = "harness-shell", sha256 = "{wrong}" }}')
    assert "harness-shell.so has the SHA-256" in sandmoat.fails("config", "check")


@pytest.mark.parametrize("key", ["templates.a.harness", "plugin.a.use"])
def test_a_pin_is_checked_before_another_key_loads_its_library(sandmoat, key):
    library = FIXTURES / "other_headers.so"  # Once loaded, it would be refused for its headers.
    sandmoat.configure(f'plugins.harness = "{library}"\n{key} = {{ path = "{library}", sha256 = "{"0" * 64}" }}')
    message = sandmoat.fails("config", "check")
    assert "other_headers.so has the SHA-256" in message and key in message


def test_a_binary_from_other_headers_of_the_same_version_is_refused(sandmoat):
    sandmoat.configure(f'plugins.harness = "{FIXTURES}/other_headers.so"')
    message = sandmoat.fails("config", "check")
    assert "SDK headers whose digest is 0123456789abcdef" in message and "Rebuild it" in message


def test_the_digest_follows_a_layout_and_not_a_comment(tmp_path):
    def digest(text):
        (tmp_path / "a.hpp").write_text(text)
        script = ROOT / "sdk/cmake/write-digest.cmake"
        subprocess.run(["cmake", "-DOUTPUT=out", "-DHEADERS=a.hpp", "-P", script], cwd=tmp_path, check=True)
        return (tmp_path / "out").read_text()

    first = digest("struct A {\n  int a;  ///< One.\n  int b;\n};\n")
    assert digest("/// New.\nstruct A {\n  int a;  ///< Another; [with] signs.\n\n  int b;\n};\n") == first
    assert digest("struct A {\n  int b;  ///< One.\n  int a;\n};\n") != first
    assert digest("struct A {\n  int a;  ///< One.\n  long b;\n};\n") != first
