"""Methods that take their arguments as a C array, which Cython's `def` cannot with *args."""

from cpython.object cimport PyTypeObject
from cpython.type cimport PyType_Modified


cdef extern from "Python.h":
    ctypedef void *PyCFunction
    ctypedef struct PyMethodDef:
        const char *ml_name
        PyCFunction ml_meth
        int ml_flags
        const char *ml_doc
    enum:
        METH_FASTCALL
        METH_KEYWORDS
    object PyDescr_NewMethod(PyTypeObject *, PyMethodDef *)


cdef inline int add_method(type owner, PyMethodDef *method) except -1:
    members = <dict>(<PyTypeObject *>owner).tp_dict
    members[method.ml_name.decode()] = PyDescr_NewMethod(<PyTypeObject *>owner, method)
    PyType_Modified(owner)
    return 0
