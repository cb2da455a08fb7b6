import pytest

from sandmoat import Sandmoat


@pytest.fixture
def client(server):
    with Sandmoat(server.url, server.key) as made:
        yield made
