import gc
import shutil

import pytest
from outside import Outside, make_certificates
from peers import S3, Everything, Redis
from postgres import Postgres
from sign_on import Provider
from support import NODE, ON_NODE, Sandmoat
from vault import Vault
from webhook import Webhook


def pytest_addoption(parser):
    parser.addoption("--postgres", action="store_true", help="use postgres-store")
    parser.addoption("--kubernetes", action="store_true", help="use k8s-runtime; tests/cluster/start sets that up")
    parser.addini("short_form", "the name of a tier, to run only what short_form.py keeps of it")
    parser.addoption("--full", action="store_true", help="run test_soak.py, and some others, at their full size")
    parser.addoption("--freeze", action="store_true", help="keep this release in tests/frozen")
    parser.addoption("--every-mode", action="store_true", help="run the chart's share of the tests in all four modes")


def pytest_configure(config):
    if config.getoption("kubernetes", default=False):
        config.pluginmanager.import_plugin("on_kubernetes")
    if config.getini("short_form"):
        config.pluginmanager.import_plugin("short_form")


@pytest.fixture(scope="session")
def postgres(certificates):
    started = Postgres(certificates, NODE if ON_NODE else "127.0.0.1")
    yield started
    started.close()


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    started = S3(tmp_path_factory.mktemp("s3"), NODE if ON_NODE else "127.0.0.1")
    yield started
    started.close()
    shutil.rmtree(started.folder)


@pytest.fixture(scope="session")
def everything(tmp_path_factory):
    started = Everything(tmp_path_factory.mktemp("everything"))
    yield started
    started.close()


@pytest.fixture
def redis(tmp_path):
    started = Redis(tmp_path)
    yield started
    started.close()


@pytest.fixture
def sandmoat(request, tmp_path):
    on_kubernetes = request.config.getoption("kubernetes", default=False)
    program = request.getfixturevalue("user_of_kubernetes") if on_kubernetes else Sandmoat(tmp_path)
    if request.config.getoption("postgres", default=False):
        server = request.getfixturevalue("postgres")
        program.database = server.new_database()
        program.env["DATABASE_URL"] = server.url(program.database)
        program.always = 'plugins.store = "postgres-store"\n'
        program.always += 'plugin.postgres-store = { url = { env = "DATABASE_URL" }, lease = "3s" }\n'
        program.configure("")
    yield program
    program.close()
    if any(program.state.glob("layers/*")):
        program("image", "prune", "--all")  # Its files belong to the sandboxes' user.
    # A test's connection to SQLite deletes files when it is collected, which must not happen in the middle of this.
    gc.collect()
    shutil.rmtree(tmp_path)


@pytest.fixture
def server(sandmoat):
    started = sandmoat.serve()
    yield started
    started.stop()
    assert list(sandmoat.state.glob("sandboxes/*")) == []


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


@pytest.fixture(scope="session")
def provider_keys(tmp_path_factory):
    return tmp_path_factory.mktemp("provider")


@pytest.fixture
def oidc(provider_keys):
    started = Provider(provider_keys)
    started.restart()
    yield started
    started.close()


@pytest.fixture
def vault(tmp_path_factory):
    started = Vault(tmp_path_factory.mktemp("vault"))
    yield started
    started.close()


@pytest.fixture
def webhook():
    started = Webhook()
    yield started
    started.close()
