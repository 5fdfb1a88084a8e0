from mpsx.onnx import backend as backend
from mpsx.onnx._errors import UnsupportedError as UnsupportedError
from mpsx.onnx._interface import TensorInfo as TensorInfo
from mpsx.onnx._load import load as load
from mpsx.onnx._model import Model as Model
