from mpsx.formats._bitsandbytes import from_bitsandbytes as from_bitsandbytes
from mpsx.formats._checkpoint import Checkpoint as Checkpoint, load as load
from mpsx.formats._gguf_blocks import from_gguf as from_gguf
from mpsx.formats._gptq import from_awq as from_awq, from_gptq as from_gptq
from mpsx.formats._mlx import from_mlx as from_mlx
from mpsx.formats._reordered import ReorderedArray as ReorderedArray
from mpsx.formats._saved import save as save
