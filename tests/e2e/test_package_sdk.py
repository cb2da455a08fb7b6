"""What a plugin outside the tree can use of the installed SDK."""

import hashlib
import shutil

import pytest
from support import ROOT
from test_package import call, installed, prefix  # noqa: F401

pytestmark = pytest.mark.package


def test_a_plugin_uses_the_helpers_and_has_a_part(installed, prefix):  # noqa: F811
    source = shutil.copytree(ROOT / "tests/fixtures/outside_plugin", installed.folder / "source")
    build = installed.folder / "build"
    call("cmake", "-S", source, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}", env=installed.env)
    call("cmake", "--build", build, env=installed.env)
    pin = hashlib.sha256((build / "outside.so").read_bytes()).hexdigest()
    installed.configure(f'plugins.services = [{{ path = "{build}/outside.so", sha256 = "{pin}" }}]')
    answer = installed.sh("curl -s $SANDMOAT_GATEWAY/services/outside", "--service", "outside").out
    assert answer.count(hashlib.sha256(b"a part\n").hexdigest()) == 2 and "1970-01-01T00:00:00.000Z" in answer
    (build / "words.txt").write_text("another\n")
    assert "words.txt has the SHA-256" in installed.fails("config", "check")
