import os

import pytest

import mpsx

KINDS = ("cpu", "cuda", "metal")


def pytest_addoption(parser):
    parser.addoption(
        "--device", choices=KINDS, help="test this device alone, and fail if it is absent"
    )
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")
    parser.addoption(
        "--examples", type=int, help="give each Hypothesis test this many examples, newly seeded"
    )


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        chosen = metafunc.config.getoption("--device")
        metafunc.parametrize("device", [chosen] if chosen else KINDS, indirect=True)


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        for item in items:
            if item.get_closest_marker("slow"):
                item.add_marker(pytest.mark.skip(reason="slow; run with --slow"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Gives what a fixture or marker skips one line in the summary, and not one for each test."""
    report = yield
    if report.skipped and report.when == "setup":
        report.longrepr = (__file__, 1, report.longrepr[2])
    return report


def open_or_skip(kind, config):
    chosen = config.getoption("--device")
    if chosen not in (None, kind):
        pytest.skip(f"only {chosen} is being tested")
    try:
        return mpsx.device(kind)
    except mpsx.UnavailableError as error:
        if chosen:
            raise
        raise pytest.skip.Exception(f"no {kind} device: {error}") from None


@pytest.fixture
def device(request):
    return open_or_skip(request.param, request.config)


@pytest.fixture
def cuda(request):
    return open_or_skip("cuda", request.config)


@pytest.fixture
def hopper(cuda):
    if cuda.details["compute capability"] != "9.0":
        pytest.skip("the kernel needs compute capability 9.0")
    return cuda


@pytest.fixture
def metal(request):
    return open_or_skip("metal", request.config)


@pytest.fixture(scope="session")
def smollm():
    """The folder of a real model, from the Hugging Face cache. Only CI must be able to get it."""
    try:
        checkpoint = mpsx.formats.Checkpoint("HuggingFaceTB/SmolLM2-135M-Instruct", "cpu")
        assert "model.norm.weight" in checkpoint  # which downloads the weights
    except mpsx.InvalidValueError as error:
        if os.environ.get("CI") == "true":
            raise
        pytest.skip(str(error))
    return checkpoint.path


@pytest.fixture
def search(request):
    """Hypothesis settings: the same few examples every time, unless --examples asks for more."""
    hypothesis = pytest.importorskip("hypothesis")
    examples = request.config.getoption("--examples")
    return hypothesis.settings(
        max_examples=examples or 20,
        derandomize=not examples,
        database=None,
        deadline=None,
        print_blob=True,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
