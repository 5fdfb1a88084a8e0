from mpsx.llm._config import Config as Config
from mpsx.llm._generation.engine import Engine as Engine
from mpsx.llm._generation.request import Request as Request
from mpsx.llm._load import load as load
from mpsx.llm._model import Llama as Llama
from mpsx.llm._tokenizer import Tokenizer as Tokenizer
