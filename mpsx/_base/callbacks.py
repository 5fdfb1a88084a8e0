"""What methods of NDArray and QuantizedArray need from the layers that are built on those classes.

mpsx/__init__.py, which is above every layer, supplies each function.
"""

from collections.abc import Callable
from typing import Any

namespace: Any
apply: Callable[..., Any]
operate: Callable[..., Any]
multiply_matrices: Callable[..., Any]
reduce: Callable[..., Any]
apply_ufunc: Callable[..., Any]
show_array: Callable[..., str]
get_items: Callable[..., Any]
set_items: Callable[..., None]
pickle_array: Callable[..., Any]
save_weights: Callable[..., None]
load_weights: Callable[..., Any]
