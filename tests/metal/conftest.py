import pytest

from tests.standin import hooks


@pytest.fixture
def standin(metal):
    if not hooks.active():
        pytest.skip("needs the stand-in's hooks")
    yield hooks
    hooks.reset()
