from mpsx._quantization.products import Linear as Linear
from mpsx.nn._attention import Attention as Attention, PagedAttention as PagedAttention
from mpsx.nn._convolution import (
    Conv1d as Conv1d,
    Conv2d as Conv2d,
    ConvTranspose1d as ConvTranspose1d,
    ConvTranspose2d as ConvTranspose2d,
)
from mpsx.nn._elementwise import GELU as GELU
from mpsx.nn._generated_kernels import *
from mpsx.nn._indexing import (
    Embedding as Embedding,
    GatherAlong as GatherAlong,
    IndexedLinear as IndexedLinear,
    Scatter as Scatter,
)
from mpsx.nn._normalization import (
    GroupNorm as GroupNorm,
    LayerNorm as LayerNorm,
    LogSoftmax as LogSoftmax,
    RMSNorm as RMSNorm,
    Softmax as Softmax,
)
from mpsx.nn._ordered import (
    CumulativeProd as CumulativeProd,
    CumulativeSum as CumulativeSum,
    SearchSorted as SearchSorted,
    Sort as Sort,
)
from mpsx.nn._pooling import (
    AvgPool1d as AvgPool1d,
    AvgPool2d as AvgPool2d,
    MaxPool1d as MaxPool1d,
    MaxPool2d as MaxPool2d,
)
from mpsx.nn._reductions import ArgMax as ArgMax, ArgMin as ArgMin
from mpsx.nn._rope import RoPE as RoPE
from mpsx.nn._sampling import Sample as Sample
