import pytest

from minispec.engine.pair import Pair, names


@pytest.fixture(scope="module")
def headed(backend):
    return Pair(*names("head"), backend)
