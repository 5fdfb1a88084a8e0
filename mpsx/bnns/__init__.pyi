from mpsx.bnns._descriptor import NDArrayDescriptor as NDArrayDescriptor
from mpsx.bnns._enums import (
    DataLayout as DataLayout,
    DataType as DataType,
    NDArrayFlags as NDArrayFlags,
)
from mpsx.bnns._shape import Shape as Shape
