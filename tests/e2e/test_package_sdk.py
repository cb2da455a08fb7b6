"""What a plugin outside the tree can use of the installed SDK."""

import hashlib
import shutil

import pytest
from support import BUILD, ROOT, Sandmoat
from test_package import call

pytestmark = pytest.mark.package


@pytest.fixture(params=["tree", "deb", "tarball"])
def prefix(request, tmp_path):
    (folder := tmp_path / "installed here").mkdir()
    if request.param == "deb":
        call("dpkg-deb", "--extract", BUILD / "package/sandmoat.deb", folder)
        return folder / "usr"
    if request.param == "tarball":
        call("tar", "-xf", BUILD / "package/sandmoat.tar.gz", "-C", folder, "--strip-components=1")
    else:
        call("cmake", "--install", BUILD, "--prefix", folder, umask=0o022)
    return folder


@pytest.fixture
def installed(prefix, tmp_path):
    program = Sandmoat(tmp_path, prefix / "bin/sandmoat")
    yield program
    program.close()


def test_a_plugin_uses_the_helpers_and_has_a_part(installed, prefix):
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
