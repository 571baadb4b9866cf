import pytest

from minispec.engine.pair import Pair, names


@pytest.fixture(scope="session")
def pair():
    return Pair(*names("tiny"), "numpy")
