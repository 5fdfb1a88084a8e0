import pytest

import mpsx


@pytest.fixture
def cuda(request):
    chosen = request.config.getoption("--device")
    if chosen not in (None, "cuda"):
        pytest.skip(f"only {chosen} was asked for")
    try:
        return mpsx.device("cuda")
    except mpsx.UnavailableError as error:
        if chosen:
            raise
        raise pytest.skip.Exception(f"no cuda device: {error}") from None
