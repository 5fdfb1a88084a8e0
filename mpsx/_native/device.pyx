"""Devices and their command queues."""

from libc.stdint cimport int32_t, uintptr_t

from mpsx cimport abi
from mpsx._native.commands cimport new_command_buffer
from mpsx._native.library cimport check, decode, refuse_uninitialized, unpicklable

import os
import sys
from contextlib import suppress

from mpsx._base import arguments
from mpsx._base.errors import InvalidTypeError, UnavailableError
from mpsx._base.public import public

# In order of preference.
KINDS = ("metal", "cuda", "cpu")

# Where NVIDIA's wheels put NVRTC and cuBLAS: for CUDA 13, then for CUDA 12.
cdef tuple WHEEL_DIRECTORIES = ("nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib", "nvidia/cublas/lib")
cdef bint wheels_were_sought = False

# Each of libmpsx's devices has one Device object, so that `is` compares them.
cdef dict devices_by_address = {}


cdef int add_wheel_directories() except -1:
    """Tells the library, before it first opens a device, where NVIDIA's wheels are."""
    global wheels_were_sought
    if wheels_were_sought:
        return 0
    for directory in WHEEL_DIRECTORIES:
        # The empty entry is the working directory, which is no place to load libraries from.
        for root in filter(None, sys.path):
            path = os.path.join(root, directory)
            if os.path.isdir(path):
                check(abi.mpsx_add_library_directory(os.fsencode(os.path.abspath(path))))
    wheels_were_sought = True
    return 0


cdef Device device_at(mpsx_device *pointer):
    cdef Device found = devices_by_address.get(<uintptr_t>pointer)
    if found is not None:
        return found
    found = Device.__new__(Device)
    found.pointer = pointer
    found.name_hash = hash(str(found))
    return devices_by_address.setdefault(<uintptr_t>pointer, found)


cdef inline mpsx_device *device_pointer(Device device) except NULL:
    if device.pointer == NULL:
        refuse_uninitialized(device)
    return device.pointer


cdef Device as_device(object name):
    cdef const char *text = NULL
    cdef mpsx_device *pointer
    if isinstance(name, Device):
        device_pointer(name)
        return name
    if name is not None:
        if not isinstance(name, str):
            raise arguments.wrong_type(name, "device", "a Device, a name or None")
        encoded = arguments.text(name, "device").encode()
        text = encoded
    add_wheel_directories()
    with nogil:
        status = abi.mpsx_device_open(text, &pointer)
    check(status)
    return device_at(pointer)


def device(name=None):
    """The device called "metal", "cuda", "cuda:1" or "cpu".

    With no name it is the one in MPSX_DEVICE, or else the first of those that is present. Asking
    for an absent device raises UnavailableError, which says what is missing.
    """
    return as_device(name)


public(device)  # a pickled Device names this function


cdef int32_t device_count(str kind) except -1:
    """How many devices there are of a kind. If none, UnavailableError says why."""
    cdef int32_t count
    encoded = kind.encode()
    cdef const char *text = encoded
    add_wheel_directories()
    with nogil:
        status = abi.mpsx_device_count(text, &count)
    check(status)
    return count


def devices():
    """Every device that is present, the preferred one first."""
    found = []
    for kind in KINDS:
        count = 0
        with suppress(UnavailableError):
            count = device_count(kind)
        for index in range(count):
            with suppress(UnavailableError):  # one GPU that is too old does not hide the next
                found.append(as_device(f"{kind}:{index}" if index else kind))
    return found


cdef class Device:
    """A GPU or the CPU, from `mpsx.device()`. It equals its `str`, the name that opens it."""

    def __init__(self, *args, **kwargs):
        raise InvalidTypeError("get a Device from mpsx.device()")

    @property
    def kind(self):
        """One of "metal", "cuda" and "cpu"."""
        return decode(abi.mpsx_device_kind(device_pointer(self)))

    @property
    def index(self):
        """Its number among the devices of its kind."""
        return abi.mpsx_device_index(device_pointer(self))

    @property
    def name(self):
        """The maker's name for it."""
        return decode(abi.mpsx_device_name(device_pointer(self)))

    @property
    def details(self):
        """A dict of facts, such as the instruction set or the driver's version."""
        text = decode(abi.mpsx_device_details(device_pointer(self))) or ""
        return dict([line.partition(": ")[::2] for line in text.splitlines() if line])

    @property
    def shares_host_memory(self):
        """Whether its arrays and NumPy's can share memory."""
        return abi.mpsx_device_shares_host_memory(device_pointer(self))

    @property
    def allocated_bytes(self):
        """The bytes that mpsx has allocated for live arrays and work, but not shared memory."""
        return abi.mpsx_device_allocated_bytes(device_pointer(self))

    def synchronize(self):
        """Waits for all committed work, and raises a failure that no wait has raised."""
        pointer = device_pointer(self)
        with nogil:
            status = abi.mpsx_device_synchronize(pointer)
        check(status)

    def command_buffer(self):
        """A new CommandBuffer on the default queue."""
        return new_command_buffer(self, abi.mpsx_device_queue(device_pointer(self)))

    def command_queue(self, native=None):
        """A new CommandQueue, or one over the address of an MTLCommandQueue or a CUDA stream.

        A CUDA stream must outlive the queue and its work.
        """
        cdef CommandQueue queue = CommandQueue.__new__(CommandQueue)
        cdef uintptr_t address
        pointer = device_pointer(self)
        if native is None:
            with nogil:
                status = abi.mpsx_queue_create(pointer, &queue.pointer)
        else:
            address = arguments.address(native, "native")
            with nogil:
                status = abi.mpsx_queue_wrap(pointer, <void *>address, &queue.pointer)
        check(status)
        queue.owning_device = self
        return queue

    def __eq__(self, other):
        if not isinstance(other, str):
            return True if self is other else NotImplemented
        return other == f"{self.kind}:{self.index}" or (self.index == 0 and other == self.kind)

    def __hash__(self):
        return self.name_hash

    def __reduce__(self):
        return device, (str(self),)

    def __str__(self):
        return f"cuda:{self.index}" if self.kind == "cuda" else self.kind

    def __repr__(self):
        if self.pointer == NULL:
            return object.__repr__(self)
        return f"<mpsx.Device {self}: {self.name}>"


cdef class CommandQueue:
    """Runs its command buffers in the order of their commits. See `Device.command_queue()`."""

    def __init__(self, *args, **kwargs):
        raise InvalidTypeError("get a CommandQueue from Device.command_queue()")

    def __dealloc__(self):
        with nogil:
            abi.mpsx_queue_release(self.pointer)

    @property
    def device(self):
        """The device that runs the commands."""
        queue_pointer(self)
        return self.owning_device

    @property
    def native(self):
        """The address of its MTLCommandQueue or CUDA stream; None on the CPU."""
        address = <uintptr_t>abi.mpsx_queue_native(queue_pointer(self))
        return None if self.device.kind == "cpu" else address

    def command_buffer(self):
        """A new CommandBuffer on this queue."""
        return new_command_buffer(self.owning_device, queue_pointer(self))

    def __reduce__(self):
        raise unpicklable(self)

    def __repr__(self):
        if self.pointer == NULL:
            return object.__repr__(self)
        return f"<mpsx.CommandQueue on {self.owning_device}>"


cdef mpsx_queue *queue_pointer(CommandQueue queue) except NULL:
    if queue.pointer == NULL:
        refuse_uninitialized(queue)
    return queue.pointer
