import shutil

import pytest
from outside import Outside, make_certificates
from support import Sandmoat


@pytest.fixture
def sandmoat(tmp_path):
    program = Sandmoat(tmp_path)
    yield program
    program.close()
    shutil.rmtree(tmp_path)


@pytest.fixture
def server(sandmoat):
    started = sandmoat.serve()
    yield started
    started.process.terminate()
    assert started.process.wait(60) == 0, started.log
    assert list((sandmoat.state / "sandboxes").iterdir()) == []


@pytest.fixture
def run(server):
    return server.create()


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    make_certificates(folder := tmp_path_factory.mktemp("certificates"))
    return folder


@pytest.fixture
def outside(sandmoat, certificates):
    world = Outside(sandmoat, certificates)
    yield world
    world.close()
    for process in sandmoat.started:
        process.terminate()
        assert process.wait(60) >= 0, "the host crashed"
