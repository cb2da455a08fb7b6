"""The pytest plugin for `--kubernetes`. It runs the local runtime's tests on Pods, as shared_suite.py divides them."""

import os
import zlib

import pytest
from cluster import Release, WithKubeconfig, WithRelease
from shared_suite import NEED_A_QUIET_NODE, looks_at_the_node, names, place_of
from support import ON_NODE

MODES = {"plain": (False, False), "pool": (False, True), "identity": (True, False), "identity+pool": (True, True)}


@pytest.fixture(autouse=True)
def mode(request):
    """The release that the test runs against, or None for a host of its own."""
    return getattr(request, "param", None)


def pytest_generate_tests(metafunc):
    if place_of(metafunc.definition) != "chart":
        return
    # Each test takes one of the modes, always the same.
    modes = [list(MODES)[zlib.crc32(metafunc.function.__name__.encode()) % len(MODES)]]
    if metafunc.config.getoption("every_mode") or metafunc.definition.get_closest_marker("every_mode"):
        modes = list(MODES)
    metafunc.parametrize(
        "mode", [pytest.param(one, marks=pytest.mark.xdist_group(one)) for one in modes], indirect=True
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if not place_of(item)])
    items[:] = [item for item in items if place_of(item)]
    for item in items:
        if item.get_closest_marker("agent") or names(item, NEED_A_QUIET_NODE):
            item.add_marker(pytest.mark.alone)
        if not ON_NODE and (place_of(item) != "chart" or looks_at_the_node(item)):
            item.add_marker(pytest.mark.skip(reason="it must run on the test cluster's own node"))


@pytest.fixture(scope="session")
def install(request, tmp_path_factory):
    """Installs the chart with these values and a new database."""

    def new_release(values, **options):
        if ON_NODE:
            server = request.getfixturevalue("postgres")
            url = server.url_for_a_pod(server.new_database())
        else:
            url = os.environ["SANDMOAT_TEST_DATABASE_URL"]
        return Release(tmp_path_factory.mktemp("release"), url, values, **options)

    return new_release


@pytest.fixture(scope="session")
def releases(install):
    """One release at a time, which stays for as long as the tests ask for its mode."""
    kept = {}

    def release_for(wanted):
        if wanted not in kept:
            while kept:
                kept.popitem()[1].uninstall()
            identity, pool = MODES[wanted]
            kept[wanted] = install({"identity": {"enabled": identity}, "warmPool": {"enabled": pool, "size": 2}})
        return kept[wanted]

    yield release_for
    for release in kept.values():
        release.uninstall()


@pytest.fixture
def user_of_kubernetes(mode, releases, tmp_path):
    return WithRelease(tmp_path, releases(mode)) if mode else WithKubeconfig(tmp_path)
