"""DLPack capsules, versioned and legacy: making them, and taking them over."""

from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_SetName
from cpython.ref cimport PyObject
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t, uintptr_t
from libc.stdlib cimport calloc, free, llabs

from mpsx cimport abi
from mpsx._interop.host_access cimport order_stream, synchronize
from mpsx._native.library cimport decode

from mpsx._base import arguments
from mpsx._base.dtypes import BY_CODE
from mpsx._base.errors import InvalidTypeError, InvalidValueError, OutOfMemoryError, SharingError

cdef extern from "Python.h":
    # Destructors get a capsule whose reference count is 0, so these take it as a plain pointer.
    object new_capsule "PyCapsule_New"(void *, const char *, void (*)(PyObject *) noexcept)
    bint capsule_is_named "PyCapsule_IsValid"(PyObject *, const char *)
    void *capsule_pointer "PyCapsule_GetPointer"(PyObject *, const char *)
    bint is_capsule "PyCapsule_CheckExact"(object)
    const char *PyCapsule_GetName(object) except? NULL

# DLDeviceType
CPU = 1
CUDA = 2
CUDA_HOST = 3
CUDA_MANAGED = 13

# The handle of CUDA's legacy default stream. Every stream that mpsx makes orders after it.
LEGACY_STREAM = 1

# DLDataTypeCode
cdef dict TYPE_FAMILIES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
cdef dict TYPE_CODES = {family: code for code, family in TYPE_FAMILIES.items()}

cdef enum:
    MAJOR_VERSION = 1
    FLAG_READ_ONLY = 1
    FLAG_IS_COPIED = 2
    UNORDERED_STREAM = -1  # the consumer asks for no ordering

cdef struct DLTensor:
    void *data
    int32_t device_type
    int32_t device_id
    int32_t ndim
    uint8_t type_code
    uint8_t bits
    uint16_t lanes
    int64_t *shape
    int64_t *strides
    uint64_t byte_offset

cdef struct DLManagedTensor:
    DLTensor tensor
    void *context
    void (*deleter)(DLManagedTensor *) noexcept nogil

cdef struct DLManagedTensorVersioned:
    uint32_t major
    uint32_t minor
    void *context
    void (*deleter)(DLManagedTensorVersioned *) noexcept nogil
    uint64_t flags
    DLTensor tensor

# Everything that an exported capsule owns. Only one of the two headers is used.
cdef struct Export:
    DLManagedTensor legacy
    DLManagedTensorVersioned versioned
    mpsx_array *array
    int64_t shape[abi.MPSX_MAX_RANK]
    int64_t strides[abi.MPSX_MAX_RANK]


cdef void end_export(void *export) noexcept nogil:
    abi.mpsx_array_release((<Export *>export).array)
    free(export)


cdef void delete_legacy(DLManagedTensor *managed) noexcept nogil:
    end_export(managed.context)


cdef void delete_versioned(DLManagedTensorVersioned *managed) noexcept nogil:
    end_export(managed.context)


cdef void destroy_capsule(PyObject *capsule) noexcept:
    # A consumer renames the capsule, and then calls the deleter itself.
    if capsule_is_named(capsule, "dltensor"):
        delete_legacy(<DLManagedTensor *>capsule_pointer(capsule, "dltensor"))
    elif capsule_is_named(capsule, "dltensor_versioned"):
        delete_versioned(<DLManagedTensorVersioned *>capsule_pointer(capsule, "dltensor_versioned"))


cdef int order_consumer(mpsx_array *array, tuple device, stream) except -1:
    """Has the host, or on CUDA the consumer's stream, wait for committed work on the array."""
    cdef int64_t handle = LEGACY_STREAM if stream is None else arguments.int64(stream, "stream")
    if handle < UNORDERED_STREAM:
        raise InvalidValueError(f"{stream} is not a stream")
    if device[0] == CPU:
        return synchronize(array)
    return order_stream(array, <uintptr_t>handle)


cdef object export_capsule(mpsx_array *array, tuple device, max_version, bint is_copy):
    cdef DLTensor tensor
    version = () if max_version is None else arguments.lengths(max_version, "max_version")
    cdef bint versioned = version >= (MAJOR_VERSION,)
    dtype = BY_CODE[abi.mpsx_array_dtype(array)]
    cdef bint read_only = abi.mpsx_array_is_read_only(array)
    if dtype.bits == 4:
        raise SharingError(f"DLPack consumers cannot read {dtype}; export view(mpsx.uint8)")
    if read_only and not versioned:
        raise SharingError("DLPack before 1.0 cannot mark an array read-only; export a copy")
    tensor.data = abi.mpsx_array_data(array)
    tensor.device_type, tensor.device_id = device
    tensor.ndim = abi.mpsx_array_rank(array)
    tensor.type_code = TYPE_CODES[dtype.name.rstrip("0123456789")]
    tensor.bits = dtype.bits
    tensor.lanes = 1
    tensor.byte_offset = 0

    export = <Export *>calloc(1, sizeof(Export))
    if export == NULL:
        raise OutOfMemoryError("no memory for a DLPack capsule")
    for axis in range(tensor.ndim):
        export.shape[axis] = abi.mpsx_array_shape(array)[axis]
        export.strides[axis] = abi.mpsx_array_strides(array)[axis]
        if export.shape[axis] == 1 or abi.mpsx_array_size(array) == 0:
            export.strides[axis] = llabs(export.strides[axis])  # never stepped along
    tensor.shape, tensor.strides = export.shape, export.strides
    abi.mpsx_array_retain(array)
    export.array = array
    export.legacy.tensor = export.versioned.tensor = tensor
    export.legacy.context = export.versioned.context = export
    export.legacy.deleter = delete_legacy
    export.versioned.deleter = delete_versioned
    export.versioned.major = MAJOR_VERSION
    export.versioned.flags = FLAG_READ_ONLY * read_only | FLAG_IS_COPIED * is_copy
    try:
        if versioned:
            return new_capsule(&export.versioned, "dltensor_versioned", destroy_capsule)
        return new_capsule(&export.legacy, "dltensor", destroy_capsule)
    except MemoryError:
        end_export(export)
        raise


cdef int64_t signed_stride(const DLTensor *tensor, int axis) except? -1:
    """Undoes CuPy's unsigned division of a negative byte stride, and leaves others as they are."""
    cdef int64_t itemsize = tensor.bits // 8
    return <int64_t>(<uint64_t>tensor.strides[axis] * <uint64_t>itemsize) // itemsize


cdef class Tensor:
    """The tensor of a capsule, which this takes over and gives back when it is dropped."""

    cdef DLManagedTensor *legacy
    cdef DLManagedTensorVersioned *versioned
    cdef readonly object address, shape, strides, type_name, device, read_only
    cdef readonly bint is_copy

    def __cinit__(self, capsule, bint read_only=False):
        if PyCapsule_IsValid(capsule, "dltensor_versioned"):
            managed = <DLManagedTensorVersioned *>PyCapsule_GetPointer(
                capsule, "dltensor_versioned")
            if managed.major != MAJOR_VERSION:
                raise SharingError(f"mpsx reads DLPack 1, not {managed.major}.{managed.minor}")
            PyCapsule_SetName(capsule, "used_dltensor_versioned")
            self.versioned = managed
            self.read_only = read_only or managed.flags & FLAG_READ_ONLY != 0
            self.is_copy = managed.flags & FLAG_IS_COPIED != 0
            self.describe(&managed.tensor)
        elif PyCapsule_IsValid(capsule, "dltensor"):
            self.legacy = <DLManagedTensor *>PyCapsule_GetPointer(capsule, "dltensor")
            PyCapsule_SetName(capsule, "used_dltensor")
            self.read_only = read_only
            self.describe(&self.legacy.tensor)
        elif is_capsule(capsule):
            name = decode(PyCapsule_GetName(capsule))
            raise SharingError(f"a DLPack capsule serves once, and this one is named {name!r}")
        else:
            raise InvalidTypeError(f"{type(capsule).__name__} does not support DLPack")

    cdef describe(self, const DLTensor *tensor):
        if not 0 <= tensor.ndim <= abi.MPSX_MAX_RANK:
            raise InvalidValueError(f"rank {tensor.ndim} is past the limit of {abi.MPSX_MAX_RANK}")
        family = TYPE_FAMILIES.get(tensor.type_code)
        if family is None or tensor.lanes != 1 or tensor.bits < 8:
            raise InvalidTypeError(
                f"mpsx has no dtype for DLPack's type {tensor.type_code} "
                f"of {tensor.lanes} x {tensor.bits} bits")
        self.type_name = "bool" if family == "bool" else f"{family}{tensor.bits}"
        self.address = <uintptr_t>tensor.data + tensor.byte_offset
        self.device = (tensor.device_type, tensor.device_id)
        self.shape = tuple([tensor.shape[axis] for axis in range(tensor.ndim)])
        if tensor.strides != NULL:
            self.strides = tuple([signed_stride(tensor, axis) for axis in range(tensor.ndim)])

    def __dealloc__(self):
        if self.legacy != NULL and self.legacy.deleter != NULL:
            self.legacy.deleter(self.legacy)
        if self.versioned != NULL and self.versioned.deleter != NULL:
            self.versioned.deleter(self.versioned)
