import shutil

import pytest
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
