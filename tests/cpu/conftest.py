import pytest


@pytest.fixture(autouse=True, scope="package")
def cpu_is_chosen(request):
    if request.config.getoption("--device") not in (None, "cpu"):
        pytest.skip("these tests are of the CPU device")
