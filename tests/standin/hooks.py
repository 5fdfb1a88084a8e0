"""Counters and faults of the stand-in, for code that runs under `python -m tests.standin`.

A subprocess takes its settings from the environment instead: MPSX_STANDIN_FAULTS (names of faults
that always happen, with commas between), MPSX_STANDIN_GPU_NAME, MPSX_STANDIN_OS_VERSION and
MPSX_STANDIN_FAMILY (7 for an M1, or 5 for the paravirtual GPU).
MPSX_STANDIN_SOUND_LENGTH and MPSX_STANDIN_SOUND_ELEMENTS keep the faults "abort" and "wrong" from
calls whose arrays are all within that size.
"""

import ctypes
from contextlib import contextmanager

_process = ctypes.CDLL(None)

COUNTERS = {
    "messages": "sent by the shim; retains and releases are not messages",
    "allocations": "Objective-C objects made",
    "live_objects": "those not yet freed",
    "buffers": "MTLBuffers with memory of their own",
    "wraps": "MTLBuffers over the caller's memory",
    "live_buffers": "those of either kind not yet freed",
    "command_buffers": "made",
    "encoders": "opened, by the shim or by an MPS kernel",
    "dispatches": "of shaders",
    "barriers": "in compute encoders",
    "libraries": "made from source",
}
FAULTS = {
    "command_buffer": "a commit does no work, and ends with `value` as its error code",
    "watchdog": "a commit does no work, and ends as one that macOS killed for taking too long",
    "gpu_seconds": "the GPU's clock jumps by `value` during a command buffer",
    "allocation": "a new buffer or wrap is nil",
    "new_queue": "nil",
    "new_fence": "nil",
    "new_command_buffer": "nil",
    "new_encoder": "nil",
    "new_state": "nil",
    "pipeline": "nil, with an error",
    "thread_limit": "a new pipeline allows only `value` threads in a threadgroup",
    "exception": "an MPS encode throws an NSException",
    "no_device": "there is no GPU",
    "unsupported_device": "neither MPS nor any GPU family supports it",
    "old_family": "MPS supports it, but it is of no Apple family",
    "other_matrix_layout": "in a dispatch, thread_elements() are not where MLX expects them",
    "abort": "as abort:CLASS, an encode of that MPS class aborts",
    "wrong": "as wrong:CLASS, that MPS class gives wrong values",
}


def active():
    return hasattr(_process, "standin_counter")


def counter(name):
    """One of COUNTERS, or the number of encodes of the MPS class of that name."""
    if name not in COUNTERS and not name.startswith("MPS"):
        raise KeyError(name)
    _process.standin_counter.restype = ctypes.c_int64
    return _process.standin_counter(name.encode())


def inject(fault, after=0, count=1, value=1):
    """Lets `after` chances of one of FAULTS pass, then has it happen `count` times."""
    if fault.partition(":")[0] not in FAULTS:
        raise KeyError(fault)
    _process.standin_inject(fault.encode(), *map(ctypes.c_int64, (after, count, value)))


def reset():
    """Withdraws every injected fault."""
    _process.standin_reset()


def drain():
    """Waits until the GPU has run, and let go of, every committed command buffer."""
    _process.standin_drain()


@contextmanager
def paused():
    """Keeps the GPU from starting a command buffer."""
    _process.standin_pause(True)
    try:
        yield
    finally:
        _process.standin_pause(False)


@contextmanager
def native_queue():
    """The address of an MTLCommandQueue such as another library would own."""
    _process.standin_new_queue.restype = ctypes.c_void_p
    queue = _process.standin_new_queue()
    try:
        yield queue
    finally:
        _process.objc_release(ctypes.c_void_p(queue))
