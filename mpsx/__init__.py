"""Encode array kernels onto command buffers on Metal, CUDA or the CPU."""

import sys

import mpsx._native.library  # so that a library which cannot load fails the import
from mpsx._base import callbacks
from mpsx._base.public import deferred, export_from_stub

__version__ = "0.1.0"

export_from_stub(__name__)

callbacks.compare = deferred("mpsx._arrays.comparing", "compare")
callbacks.reduce_truth = deferred("mpsx._arrays.comparing", "reduce_truth")
callbacks.apply_ufunc = deferred("mpsx._arrays.comparing", "apply_ufunc")
callbacks.get_items = deferred("mpsx._functions.selecting", "get_items")
callbacks.set_items = deferred("mpsx._functions.selecting", "set_items")
callbacks.pickle_array = deferred("mpsx._pickling", "reduce_array")
callbacks.save_weights = deferred("mpsx.formats", "save")
callbacks.load_weights = deferred("mpsx.formats", "load")

# Pickles from 0.1.0 name devices, profiles, public functions and compiled classes by these modules.
_FORMER_MODULES = (
    "allocation array commands creation device installation kernel library profile quantize"
)
sys.modules.update({f"mpsx._{name}": mpsx for name in _FORMER_MODULES.split()})
