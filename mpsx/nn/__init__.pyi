from mpsx.nn._attention import Attention as Attention
from mpsx.nn._elementwise import GELU as GELU
from mpsx.nn._generated_kernels import *
from mpsx.nn._indexing import Embedding as Embedding, Scatter as Scatter
from mpsx.nn._normalization import LayerNorm as LayerNorm, RMSNorm as RMSNorm, Softmax as Softmax
from mpsx.nn._reductions import ArgMax as ArgMax
from mpsx.nn._rope import RoPE as RoPE
