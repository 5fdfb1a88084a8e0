"""Every kernel passes its conformance cases inside a compiled function."""

import pytest

import mpsx
from mpsx._conformance.problem import compare
from tests.kernel_cases import KERNELS, Call, variants_of


def check(call):
    def on_arguments(out, *sources):
        with call.device.command_buffer() as cb:
            call.problem.encode(call.kernel, cb, *sources, out=out)

    def on_temporaries(out, *sources):
        out = out.copy()
        on_arguments(out, *(source.copy() for source in sources))
        return out.copy()

    out = call.destination()
    compare(mpsx.compile(on_temporaries)(out, *call.sources).numpy(), call.problem)
    mpsx.compile(on_arguments)(out, *call.sources)
    compare(out.numpy(), call.problem)


@pytest.mark.parametrize("kernel", KERNELS)
def test_kernel(device, kernel, request):
    variants = variants_of(kernel)
    count = request.config.getoption("--examples") or (8 if device.kind == "cpu" else 1)
    for variant in variants[:: max(len(variants) // count, 1)]:
        check(Call.of(variant, device))
