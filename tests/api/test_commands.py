"""Devices, queues, command buffers and Programs."""

import pickle

import numpy as np
import pytest

import mpsx


@pytest.fixture
def work(device):
    """Encodes y = 2 * x onto a command buffer."""
    x, y = mpsx.asarray([[3.0]], device=device), mpsx.zeros((1, 1), device=device)
    two = mpsx.asarray([[2.0]], device=device)
    kernel = mpsx.MatrixMultiplication(label="double")
    return lambda cb: kernel.encode(cb, x, two, out=y), x, y


def test_a_device_is_one_object(device):
    assert device in mpsx.devices()
    assert mpsx.device(str(device)) is mpsx.device(device) is device
    assert pickle.loads(pickle.dumps(device)) is device
    assert device.name in repr(device)
    assert all(key and value for key, value in device.details.items())
    assert device.shares_host_memory == (device.kind != "cuda")


@pytest.mark.parametrize(
    ("name", "error"),
    [(0, TypeError), (b"cpu", TypeError), ("cpu\0", ValueError), ("\ud800", ValueError)],
)
def test_bad_device_names(name, error):
    with pytest.raises(error) as caught:
        mpsx.device(name)
    assert isinstance(caught.value, mpsx.Error)


def test_allocated_bytes_follow_arrays(device):
    before = device.allocated_bytes
    array = mpsx.empty(1 << 20, mpsx.uint8, device=device)
    assert device.allocated_bytes >= before + array.nbytes
    del array
    assert device.allocated_bytes <= before


def test_thread_count():
    before = mpsx.get_num_threads()
    mpsx.set_num_threads(3)
    assert mpsx.get_num_threads() == 3
    mpsx.set_num_threads(before)
    for bad in (0, -1, 2**40, 1.5, None):
        with pytest.raises(mpsx.Error):
            mpsx.set_num_threads(bad)
    assert mpsx.get_num_threads() == before


def test_status_and_time(device, work):
    encode, _, y = work
    cb = device.command_queue().command_buffer()
    encode(cb)
    assert (cb.status, cb.device_time, cb.device) == ("encoding", None, device)
    cb.commit()
    cb.wait()
    assert cb.status is mpsx.Status.COMPLETED
    assert cb.device_time >= 0
    assert y.numpy().item() == 6
    assert "completed" in repr(cb)


def test_a_block_that_raises_discards_its_work(device, work):
    encode, _, y = work
    with pytest.raises(KeyError), device.command_buffer() as cb:
        encode(cb)
        raise KeyError
    assert (cb.status, y.numpy().item()) == ("discarded", 0)


def test_a_block_may_commit_or_compile(device, work):
    encode, _, y = work
    with device.command_buffer() as cb:
        encode(cb)
        cb.compile()
    assert (cb.status, y.numpy().item()) == ("compiled", 0)
    with device.command_buffer() as cb:
        encode(cb)
        cb.commit()
    assert (cb.status, y.numpy().item()) == ("completed", 6)


def test_a_block_reports_a_failed_run_once(device):
    data, index = mpsx.zeros(2, device=device), mpsx.asarray([2], device=device)
    with pytest.raises(mpsx.OutOfRangeError), device.command_buffer() as cb:
        mpsx.Gather().encode(cb, data, index)
        cb.commit()
    with device.command_buffer() as cb:
        mpsx.Gather().encode(cb, data, index)
        cb.commit()
        with pytest.raises(mpsx.OutOfRangeError):
            cb.wait()
    assert cb.status == "error"


def test_a_program_reads_its_sources_afresh(device, work):
    encode, x, y = work
    cb = device.command_buffer()
    encode(cb)
    program = cb.compile()
    assert program.device_time is None
    program.run()
    assert y.numpy().item() == 6
    x.write(5)
    program.commit()
    program.wait()
    assert y.numpy().item() == 10
    assert program.device_time >= 0
    assert repr(program) == f"<mpsx.Program on {device}: 1 command>"
    [entry] = program.profile()
    assert entry.op and entry.implementation and entry.time >= 0
    assert entry.label == "double"


def test_an_empty_program(device):
    program = device.command_buffer().compile()
    program.run()
    assert program.profile() == []


def test_a_queue_over_a_native_one(device, work):
    encode, _, y = work
    own = device.command_queue()
    assert own.device is device
    assert (own.native is None) == (device.kind == "cpu")
    with device.command_queue(own.native).command_buffer() as cb:
        encode(cb)
    assert np.array_equal(y.numpy(), [[6]])
    for bad in (-1, 2**64, "stream"):
        with pytest.raises(mpsx.Error, match="native"):
            device.command_queue(bad)


def test_live_objects_do_not_pickle(device):
    cb = device.command_buffer()
    for live in (cb, cb.compile(), device.command_queue()):
        with pytest.raises(mpsx.InvalidTypeError, match="pickled"):
            pickle.dumps(live)


def test_metal_handles_are_refused_elsewhere():
    array, program = mpsx.zeros(1, device="cpu"), mpsx.device("cpu").command_buffer().compile()
    for attempt in (
        lambda: array.metal_buffer,
        lambda: mpsx.from_metal_buffer(64, 1, "float32", device="cpu"),
        lambda: program.encode_into(64),
        lambda: program.encode_into(None),
    ):
        with pytest.raises(mpsx.Error):
            attempt()
