from mpsx.abi cimport mpsx_device, mpsx_queue


cdef class Device:
    cdef mpsx_device *pointer
    cdef object __weakref__
    cdef Py_hash_t name_hash  # kept, since an encode may look a kernel up by its device


cdef class CommandQueue:
    cdef mpsx_queue *pointer
    cdef Device owning_device
    cdef object __weakref__


cdef mpsx_queue *queue_pointer(CommandQueue queue) except NULL
cdef Device device_at(mpsx_device *pointer)
cdef Device as_device(object name)
