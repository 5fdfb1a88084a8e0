import pytest

import mpsx

KINDS = ("cpu", "cuda", "metal")


def pytest_addoption(parser):
    parser.addoption(
        "--device", choices=KINDS, help="test this device alone, and fail if it is absent"
    )
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        chosen = metafunc.config.getoption("--device")
        metafunc.parametrize("device", [chosen] if chosen else KINDS, indirect=True)


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        for item in items:
            if item.get_closest_marker("slow"):
                item.add_marker(pytest.mark.skip(reason="slow; run with --slow"))


@pytest.fixture
def device(request):
    try:
        return mpsx.device(request.param)
    except mpsx.UnavailableError as error:
        if request.config.getoption("--device"):
            raise
        # Reported at this line, so that the summary has one entry a device and not one a test.
        raise pytest.skip.Exception(f"no {request.param} device: {error}") from None
