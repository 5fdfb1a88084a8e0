"""Accelerate's BNNSNDArrayDescriptor, as the real struct over memory that mpsx can share."""

from mpsx.bnns._descriptor import NDArrayDescriptor
from mpsx.bnns._enums import DataLayout, DataType, NDArrayFlags
from mpsx.bnns._shape import Shape

__all__ = ["DataLayout", "DataType", "NDArrayDescriptor", "NDArrayFlags", "Shape"]
