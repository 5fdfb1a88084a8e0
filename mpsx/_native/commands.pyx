"""Command buffers, and the Programs that are compiled from them."""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.math cimport isnan
from libc.stdint cimport int64_t, uintptr_t

from mpsx cimport abi
from mpsx._native.library cimport check, decode, refuse_uninitialized, unpicklable

from mpsx._base import arguments
from mpsx._base.enums import Status
from mpsx._base.errors import InvalidTypeError, OutOfMemoryError
from mpsx._base.profile import ProfileEntry

cdef tuple STATUS_OF_STAGE = tuple(Status)


cdef CommandBuffer new_command_buffer(object device, mpsx_queue *queue):
    cdef CommandBuffer buffer = CommandBuffer.__new__(CommandBuffer)
    check(abi.mpsx_command_buffer_create(queue, &buffer.pointer))
    buffer.owning_device = device
    return buffer


cdef mpsx_command_buffer *buffer_pointer(CommandBuffer buffer) except NULL:
    if buffer.pointer == NULL:
        refuse_uninitialized(buffer)
    return buffer.pointer


cdef mpsx_program *program_pointer(Program program) except NULL:
    if program.pointer == NULL:
        refuse_uninitialized(program)
    return program.pointer


cdef object seconds_or_none(double seconds):
    return None if isnan(seconds) else seconds


@cython.no_gc
cdef class CommandBuffer:
    """A list of commands that run in order, from `Device.command_buffer()`.

    Kernels `encode` onto it. Then either `commit()` it, once, or `compile()` it. As a context
    manager it commits and waits on a clean exit, and discards its work if the block raised.
    """

    def __init__(self, *args, **kwargs):
        raise InvalidTypeError("get a CommandBuffer from Device.command_buffer()")

    def __dealloc__(self):
        abi.mpsx_command_buffer_release(self.pointer)

    @property
    def device(self):
        """The device that runs the commands."""
        buffer_pointer(self)
        return self.owning_device

    @property
    def status(self):
        """How far the commands have come, as a `Status`."""
        return STATUS_OF_STAGE[abi.mpsx_command_buffer_stage(buffer_pointer(self))]

    @property
    def device_time(self):
        """The seconds that the device took, or None until the work is done."""
        return seconds_or_none(abi.mpsx_command_buffer_device_time(buffer_pointer(self)))

    def commit(self):
        """Hands the commands to the device. The CPU may do small work at once."""
        pointer = buffer_pointer(self)
        with nogil:
            status = abi.mpsx_command_buffer_commit(pointer)
        check(status)

    def wait(self):
        """Waits for the committed work, and raises what went wrong in it."""
        pointer = buffer_pointer(self)
        with nogil:
            status = abi.mpsx_command_buffer_wait(pointer)
        if status != abi.MPSX_ERROR_INTERRUPTED and status != abi.MPSX_ERROR_MISUSE:
            self.outcome_seen = True
        check(status)

    def compile(self):
        """In place of `commit`: lowers the commands once, to a Program that can be run again."""
        pointer = buffer_pointer(self)
        cdef Program program = Program.__new__(Program)
        with nogil:
            status = abi.mpsx_command_buffer_compile(pointer, &program.pointer)
        check(status)
        program.owning_device = self.owning_device
        return program

    def __enter__(self):
        return self

    def __exit__(self, error_type, error, traceback, /):
        pointer = buffer_pointer(self)
        stage = abi.mpsx_command_buffer_stage(pointer)
        if stage != abi.MPSX_STAGE_ENCODING:
            never_ran = stage == abi.MPSX_STAGE_COMPILED or stage == abi.MPSX_STAGE_DISCARDED
            if error_type is None and not never_ran and not self.outcome_seen:
                self.wait()
        elif error_type is not None:
            abi.mpsx_command_buffer_discard(pointer)
        else:
            with nogil:
                status = abi.mpsx_command_buffer_commit(pointer)
                if status == abi.MPSX_OK:
                    status = abi.mpsx_command_buffer_wait(pointer)
            check(status)

    def __reduce__(self):
        raise unpicklable(self)

    def __repr__(self):
        if self.pointer == NULL:
            return object.__repr__(self)
        return f"<mpsx.CommandBuffer on {self.owning_device}: {self.status}>"


@cython.no_gc
cdef class Program:
    """Commands lowered once by `CommandBuffer.compile()`, to be run any number of times.

    Each run reads its sources afresh, so write into them what changes between runs.
    """

    def __init__(self, *args, **kwargs):
        raise InvalidTypeError("get a Program from CommandBuffer.compile()")

    def __dealloc__(self):
        with nogil:
            abi.mpsx_program_release(self.pointer)

    @property
    def device(self):
        """The device that runs the commands."""
        program_pointer(self)
        return self.owning_device

    @property
    def device_time(self):
        """The seconds that the device took for the latest run, or None until that is done."""
        return seconds_or_none(abi.mpsx_program_device_time(program_pointer(self)))

    def run(self):
        """Commits and waits."""
        pointer = program_pointer(self)
        with nogil:
            status = abi.mpsx_program_run(pointer)
        check(status)

    def commit(self):
        """Starts a run, after those already committed."""
        pointer = program_pointer(self)
        with nogil:
            status = abi.mpsx_program_commit(pointer)
        check(status)

    def encode_into(self, handle):
        """In place of `commit`: encodes one run into the MTLCommandBuffer at that address.

        The buffer must be of the Program's queue and have no encoder open. You must then commit
        it, since the run holds its memory until it is done.
        """
        pointer = program_pointer(self)
        cdef uintptr_t native = arguments.address(handle, "handle")
        with nogil:
            status = abi.mpsx_program_encode_native(pointer, <void *>native)
        check(status)

    def wait(self):
        """Waits for every run so far, and raises what went wrong in them."""
        pointer = program_pointer(self)
        with nogil:
            status = abi.mpsx_program_wait(pointer)
        check(status)

    def profile(self):
        """Runs once, and lists a `ProfileEntry` for each command, a compiled function's own too."""
        pointer = program_pointer(self)
        cdef int64_t count = abi.mpsx_program_profile_count(pointer)
        entries = <abi.mpsx_profile_entry *>PyMem_Calloc(count, sizeof(abi.mpsx_profile_entry))
        if entries == NULL:
            raise OutOfMemoryError(f"no memory to profile {count} commands")
        try:
            with nogil:
                status = abi.mpsx_program_profile(pointer, entries, count)
            check(status)
            return [profile_entry(&entries[index]) for index in range(count)]
        finally:
            PyMem_Free(entries)

    def explain(self):
        """Text: what the commands became for the device to run, and the bytes of temporaries."""
        cdef char line[2048]
        pointer = program_pointer(self)
        count = abi.mpsx_program_step_count(pointer)
        temporaries = abi.mpsx_program_temporary_bytes(pointer)
        lines = [f"{count} command{'s' * (count != 1)}, {temporaries} bytes of temporaries"]
        for step in range(count):
            check(abi.mpsx_program_explain_step(pointer, step, line, sizeof(line)))
            lines.append(f"{step:4} {decode(line)}")
        return "\n".join(lines)

    def __reduce__(self):
        raise unpicklable(self)

    def __repr__(self):
        if self.pointer == NULL:
            return object.__repr__(self)
        count = abi.mpsx_program_command_count(self.pointer)
        return f"<mpsx.Program on {self.owning_device}: {count} command{'s' * (count != 1)}>"


cdef object profile_entry(const abi.mpsx_profile_entry *entry):
    implementation = decode(entry.implementation)
    return ProfileEntry(decode(entry.op), implementation, entry.seconds, decode(entry.label))
