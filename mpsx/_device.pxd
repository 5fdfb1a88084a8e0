from mpsx._abi cimport mpsx_device


cdef class Device:
    cdef mpsx_device *pointer
    cdef object __weakref__


cdef Device device_at(mpsx_device *pointer)
cdef Device as_device(object name)
