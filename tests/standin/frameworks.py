"""Sends the stand-in Objective-C messages from Python, for its own tests."""

import ctypes
import faulthandler
import functools
import mmap
import multiprocessing
import os
import resource
import signal
import sys
import tempfile
from ctypes import c_char_p, c_double, c_uint64, c_void_p

import ml_dtypes
import numpy as np

from tests.standin import build, requirements

DATA_TYPES = {
    np.dtype(np.float32): 0x10000020,
    np.dtype(np.float16): 0x10000010,
    np.dtype(ml_dtypes.bfloat16): 0x90000010,
    np.dtype(np.int8): 0x20000008,
    np.dtype(np.int32): 0x20000020,
    np.dtype(np.uint8): 8,
}
FLOAT32, INT4, UINT4 = 0x10000020, 0x20000004, 4

process = ctypes.CDLL(None)


@functools.cache
def _built():
    requirements.require_standin()
    plain = build.Build()
    return plain.standin(), plain.shader_settings()


def run_apart(scenario):
    """Runs `scenario(gpu)` in a child, and returns its exit code and what it wrote to stderr."""
    library, settings = _built()

    def child():
        faulthandler.disable()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.alarm(120)
        os.dup2(errors.fileno(), 2)
        sys.stderr = errors
        os.environ.update(settings)
        ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
        scenario(GPU())

    with tempfile.TemporaryFile("w+") as errors:
        worker = multiprocessing.get_context("fork").Process(target=child)
        worker.start()
        worker.join()
        errors.seek(0)
        return worker.exitcode, errors.read()


def passes(scenario):
    code, errors = run_apart(scenario)
    assert code == 0, errors


def aborts(scenario, finding):
    code, errors = run_apart(scenario)
    assert code == -signal.SIGABRT, errors
    assert errors.startswith("stand-in finding: ") and finding in errors


def function(name, returns=c_void_p):
    found = process[name]
    found.restype = returns
    return found


def send(receiver, selector, *arguments, returns=c_void_p):
    """A string for a receiver names a class. Integers and pointers both travel as 64 bits."""
    if isinstance(receiver, str):
        receiver = function("objc_getClass")(receiver.encode())
    head = c_void_p(receiver), c_void_p(function("sel_registerName")(selector.encode()))
    method = ctypes.CFUNCTYPE(returns)(function("objc_msg_lookup")(*head))
    kinds = {int: c_uint64, bool: c_uint64, float: c_double}
    return method(*head, *(kinds[type(a)](a) if type(a) in kinds else a for a in arguments))


def new(name, initializer, *arguments):
    return send(send(name, "alloc"), initializer, *arguments)


def words(*values):
    """A struct of 64-bit fields, such as MTLSize, to pass by value."""
    fields = [(f"field{i}", ctypes.c_int64) for i in range(len(values))]
    return type("Words", (ctypes.Structure,), {"_fields_": fields})(*values)


def ns_array(objects):
    items = (c_void_p * len(objects))(*objects)
    return send("NSArray", "arrayWithObjects:count:", items, len(objects))


def ns_string(text):
    return send("NSString", "stringWithUTF8String:", text.encode())


def text_of(string):
    return send(string, "UTF8String", returns=c_char_p).decode()


def descriptor(data_type, shape, packed=True):
    sizes = (c_uint64 * len(shape))(*reversed(shape))
    selector = "descriptorWithDataType:dimensionCount:dimensionSizes:"
    result = send("MPSNDArrayDescriptor", selector, data_type, len(shape), sizes)
    send(result, "setPreferPackedRows:", packed)
    return result


def wrap(buffer, described, offset=0):
    return new("MPSNDArray", "initWithBuffer:offset:descriptor:", buffer, offset, described)


def contents(buffer, dtype=np.float32):
    length = send(buffer, "length")
    return np.frombuffer((ctypes.c_char * length).from_address(send(buffer, "contents")), dtype)


class GPU:
    """A device with a queue and a command buffer, inside an autorelease pool."""

    def __init__(self):
        self.pool = function("objc_autoreleasePoolPush")()
        self.device = send(function("MTLCopyAllDevices")(), "firstObject")
        self.queue = send(self.device, "newCommandQueue")
        self.commands = send(self.queue, "commandBuffer")
        self.pages = mmap.mmap(-1, 4 * mmap.PAGESIZE)

    def finish(self):
        done, self.commands = self.commands, send(self.queue, "commandBuffer")
        send(done, "commit")
        send(done, "waitUntilCompleted")
        return done

    def encoder(self, concurrent=False):
        return send(self.commands, "computeCommandEncoderWithDispatchType:", concurrent)

    def buffer(self, values):
        buffer = send(self.device, "newBufferWithLength:options:", values.nbytes, 0)
        contents(buffer, values.dtype)[:] = values.ravel()
        return buffer

    def wrap_pages(self, offset=0, length=mmap.PAGESIZE):
        address = np.frombuffer(self.pages, np.uint8).ctypes.data + offset
        selector = "newBufferWithBytesNoCopy:length:options:deallocator:"
        return send(self.device, selector, address, length, 0, None)

    def array(self, values):
        """An MPSNDArray of a copy of a NumPy array. One that is already made passes through."""
        if isinstance(values, int):
            return values
        return wrap(self.buffer(values), descriptor(DATA_TYPES[values.dtype], values.shape))

    def nibbles(self, codes, data_type=UINT4):
        packed = (codes[..., ::2] & 15 | codes[..., 1::2] << 4).astype(np.uint8)
        return wrap(self.buffer(packed), descriptor(data_type, codes.shape))

    def destination(self, shape, dtype=np.float32):
        """An MPSNDArray full of 99, and a NumPy view of it."""
        buffer = self.buffer(np.full(shape, 99, dtype))
        array = wrap(buffer, descriptor(DATA_TYPES[np.dtype(dtype)], shape))
        return array, contents(buffer, dtype).reshape(shape)

    def kernel(self, name, initializer="", *arguments):
        return new(f"MPSNDArray{name}", f"initWithDevice:{initializer}", self.device, *arguments)

    def encode(self, kernel, sources, destination, state=None):
        selector = "encodeToCommandBuffer:sourceArrays:resultState:destinationArray:"
        arrays = ns_array([self.array(source) for source in sources])
        send(kernel, selector, self.commands, arrays, state, destination)

    def run(self, kernel, sources, shape, dtype=np.float32):
        array, values = self.destination(shape, dtype)
        self.encode(kernel, sources, array)
        self.finish()
        return values

    def library(self, source, safe_math=True):
        """A library, or else the text of the error."""
        options = send("MTLCompileOptions", "new")
        if safe_math:
            send(options, "setMathMode:", 0)
            send(options, "setMathFloatingPointFunctions:", 1)
        return self._make("newLibraryWithSource:options:error:", ns_string(source), options)

    def compile(self, source, name="k", safe_math=True):
        """A pipeline, or else the text of the error."""
        made = self.library(f"#include <metal_stdlib>\nusing namespace metal;\n{source}", safe_math)
        if isinstance(made, str):
            return made
        entry = send(made, "newFunctionWithName:", ns_string(name))
        return self._make("newComputePipelineStateWithFunction:error:", entry)

    def _make(self, selector, *arguments):
        error = c_void_p()
        made = send(self.device, selector, *arguments, ctypes.byref(error))
        return made or text_of(send(error.value, "localizedDescription"))

    def dispatch(self, pipeline, bindings, groups=1, threads=32, encoder=None):
        """`bindings` maps an index to bytes, or to a buffer and an offset."""
        assert not isinstance(pipeline, str), pipeline
        is_own, encoder = encoder is None, encoder or self.encoder()
        send(encoder, "setComputePipelineState:", pipeline)
        for index, bound in bindings.items():
            if isinstance(bound, bytes):
                send(encoder, "setBytes:length:atIndex:", bound, len(bound), index)
            else:
                send(encoder, "setBuffer:offset:atIndex:", *bound, index)
        grid = words(groups, 1, 1), words(threads, 1, 1)
        send(encoder, "dispatchThreadgroups:threadsPerThreadgroup:", *grid)
        if is_own:
            send(encoder, "endEncoding")
