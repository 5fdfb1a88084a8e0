"""Encode array kernels onto command buffers on Metal, CUDA or the CPU."""

import sys

import mpsx._native.library  # so that a library which cannot load fails the import
from mpsx._base import callbacks
from mpsx._base.left_out import refuse_left_out
from mpsx._base.public import defer, export_from_stub

__version__ = "0.1.0"
__array_api_version__ = "2024.12"

export_from_stub(__name__, refuse_left_out)

callbacks.namespace = sys.modules[__name__]
defer(callbacks, "apply", "mpsx._kernels.direct")
defer(callbacks, "operate", "mpsx._kernels.direct")
defer(callbacks, "multiply_matrices", "mpsx._functions.products")
defer(callbacks, "reduce", "mpsx._functions.numpy_protocols")
defer(callbacks, "apply_ufunc", "mpsx._functions.numpy_protocols")
defer(callbacks, "show_array", "mpsx._functions.showing")
defer(callbacks, "get_items", "mpsx._functions.selecting")
defer(callbacks, "set_items", "mpsx._functions.selecting")
defer(callbacks, "pickle_array", "mpsx._pickling", "reduce_array")
defer(callbacks, "save_weights", "mpsx.formats", "save")
defer(callbacks, "load_weights", "mpsx.formats", "load")

# Pickles from 0.1.0 name devices, profiles, public functions and compiled classes by these modules.
_FORMER_MODULES = (
    "allocation array commands creation device installation kernel library profile quantize"
)
sys.modules.update({f"mpsx._{name}": mpsx for name in _FORMER_MODULES.split()})
