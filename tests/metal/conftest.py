import pytest

import mpsx
from tests.standin import hooks


@pytest.fixture
def metal(request):
    chosen = request.config.getoption("--device")
    if chosen not in (None, "metal"):
        pytest.skip(f"only {chosen} is being tested")
    try:
        return mpsx.device("metal")
    except mpsx.UnavailableError as error:
        if chosen:
            raise
        raise pytest.skip.Exception(f"no metal device: {error}") from None


@pytest.fixture
def standin(metal):
    if not hooks.active():
        pytest.skip("needs the stand-in's hooks")
    yield hooks
    hooks.reset()
