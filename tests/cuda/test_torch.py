"""Sharing memory and streams with torch. A spinning kernel holds each producer back, so a missing
dependency gives stale values."""

import contextlib

import numpy as np
import pytest

import mpsx

DELAY_CYCLES = 100_000_000
SLOW_ONES = f"""
__global__ void slow_ones(const float *x, float *y) {{
    for (long long start = clock64(); clock64() - start < {DELAY_CYCLES};) {{}}
    y[threadIdx.x] = 1;
}}"""


@pytest.fixture
def torch(cuda):
    module = pytest.importorskip("torch")
    if not module.cuda.is_available():
        pytest.skip("this torch has no CUDA")
    return module


@pytest.fixture(params=["default stream", "side stream"])
def stream(request, torch):
    is_default = request.param == "default stream"
    with contextlib.nullcontext() if is_default else torch.cuda.stream(torch.cuda.Stream()):
        yield torch.cuda.current_stream()
    torch.cuda.synchronize()


def test_an_import_follows_the_producers_work(cuda, torch, stream):
    tensor = torch.zeros(8, 32, device="cuda")
    for value in (1, 2):
        torch.cuda._sleep(DELAY_CYCLES)
        tensor.fill_(value)
        array = mpsx.from_dlpack(tensor[:, ::2].T)
        assert array.device is cuda
        np.testing.assert_array_equal(mpsx.Identity()(array).numpy(), np.full((16, 8), value))


@pytest.mark.parametrize("consume", ["from_dlpack", "as_tensor"], ids=["DLPack", "CUDA interface"])
def test_an_export_orders_the_consumers_stream(cuda, torch, stream, consume):
    kernel = mpsx.CustomKernel("slow_ones", cuda=SLOW_ONES, threadgroup=32, device=cuda)
    for _ in range(2):
        x, y = (mpsx.zeros((32,), device=cuda) for _ in range(2))
        buffer = cuda.command_buffer()
        kernel.encode(buffer, x, out=y)
        buffer.commit()
        assert getattr(torch, consume)(y).sum().item() == 32


def test_exported_memory_outlasts_the_consumers_work(cuda, torch, stream):
    for _ in range(2):
        tensor = torch.from_dlpack(mpsx.asarray(np.ones(1024, np.float32), device=cuda))
        torch.cuda._sleep(DELAY_CYCLES)
        total = tensor.sum()
        del tensor
        mpsx.zeros((1024,), device=cuda)
        assert total.item() == 1024


def test_memory_that_was_exported_with_no_stream_outlasts_the_consumers_work(cuda, torch, stream):
    for _ in range(2):
        ones = mpsx.asarray(np.ones(1024, np.float32), device=cuda)
        tensor = torch.from_dlpack(ones.__dlpack__(stream=-1))
        torch.cuda._sleep(DELAY_CYCLES)
        total = tensor.sum()
        del tensor, ones
        mpsx.zeros((1024,), device=cuda)
        assert total.item() == 1024


def test_an_import_that_is_exported_again_follows_its_producer(cuda, torch, stream):
    tensor, consumer = torch.zeros(32, device="cuda"), torch.cuda.Stream()
    for value in (1, 2):
        torch.cuda._sleep(DELAY_CYCLES)
        array = mpsx.from_dlpack(tensor.fill_(value))
        with torch.cuda.stream(consumer):
            assert torch.from_dlpack(array).sum().item() == 32 * value


def test_an_export_leaves_a_capture_whole(cuda, torch):
    kernel = mpsx.CustomKernel("slow_ones", cuda=SLOW_ONES, threadgroup=32, device=cuda)
    x, y = (mpsx.zeros((32,), device=cuda) for _ in range(2))
    buffer, graph = cuda.command_buffer(), torch.cuda.CUDAGraph()
    kernel.encode(buffer, x, out=y)
    doubled = torch.zeros(32, device="cuda") * 2
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        buffer.commit()
        graph.capture_begin()
        torch.mul(torch.from_dlpack(y), 2, out=doubled)
        graph.capture_end()
        graph.replay()
        assert doubled.tolist() == [2] * 32


def test_a_queue_can_run_on_torchs_stream(cuda, torch, stream):
    x, y = torch.zeros(200, 200, device="cuda"), torch.zeros(200, 200, device="cuda")
    source, out = mpsx.from_dlpack(x), mpsx.from_dlpack(y)
    buffer = cuda.command_queue(stream.cuda_stream).command_buffer()
    mpsx.MatrixMultiplication().encode(buffer, source, source, out=out)
    program = buffer.compile()
    for value in (1, 2):
        torch.cuda._sleep(DELAY_CYCLES)
        x.fill_(value)
        program.commit()
        assert (y == 200 * value**2).all().item()


def test_a_stream_that_is_being_captured_is_refused(cuda, torch):
    x, stream = mpsx.zeros((4,), device=cuda), torch.cuda.Stream()
    tensor = torch.zeros(4, device="cuda")
    buffer = cuda.command_queue(stream.cuda_stream).command_buffer()
    mpsx.Identity().encode(buffer, x)
    with torch.cuda.graph(torch.cuda.CUDAGraph(), stream=stream):
        tensor += 1
        with pytest.raises(mpsx.MisuseError, match="captured"):
            buffer.commit()
    buffer.commit()
    buffer.wait()
