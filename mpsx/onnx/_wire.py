"""Parses a model's file without reading its weights.

Protobuf would hold them twice, and a third time as they are taken out. So each large `raw_data` is
cut out of the bytes that it parses, and replaced by a reference to its place in the file.
"""

import os
from typing import BinaryIO

import onnx
from google.protobuf.message import DecodeError

import mpsx

# The location of data that lies in the model's own file.
OWN_FILE = ""

SHORTEST_CUT = 1024
LARGEST_MESSAGE = 2**31 - 1

# For each kind of message, the fields that may lead to weights, by their numbers in onnx.proto.
_PATHS = {
    "model": {7: "graph"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
    "tensor": {9: "raw_data"},
}
_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


def _read_varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            break
        value |= (byte[0] & 127) << shift
        if byte[0] < 128:
            return value
    raise DecodeError("a number does not end")


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def _reference(offset: int, length: int) -> bytes:
    """The fields of a tensor that say where its data is."""
    tensor = onnx.TensorProto(data_location=onnx.TensorProto.EXTERNAL)
    for key, value in {"location": OWN_FILE, "offset": offset, "length": length}.items():
        tensor.external_data.add(key=key, value=str(value))
    return bytes(tensor.SerializeToString())


def _without_weights(file: BinaryIO, kind: str, end: int) -> bytearray:
    kept, references = bytearray(), b""
    while file.tell() < end:
        tag = _read_varint(file)
        number, encoding = divmod(tag, 8)
        if number == 0 or encoding not in (_VARINT, _DELIMITED, *_FIXED_SIZES):
            raise DecodeError(f"no field starts before byte {file.tell()}")
        if encoding == _VARINT:
            kept += _varint(tag) + _varint(_read_varint(file))
            continue
        if encoding in _FIXED_SIZES:
            kept += _varint(tag) + file.read(_FIXED_SIZES[encoding])
            continue
        length = _read_varint(file)
        if (start := file.tell()) + length > end:
            raise DecodeError(f"a field ends at byte {start + length}, past the end at {end}")
        inner = _PATHS[kind].get(number) if length >= SHORTEST_CUT else None
        if inner == "raw_data":
            references = _reference(start, length)
            file.seek(length, os.SEEK_CUR)
        else:
            content = _without_weights(file, inner, start + length) if inner else file.read(length)
            kept += _varint(tag) + _varint(len(content)) + content
    if file.tell() > end:
        raise DecodeError(f"a field goes past the end at byte {end}")
    return kept + references


def parse(file: BinaryIO, size: int) -> onnx.ModelProto:
    try:
        if size > LARGEST_MESSAGE:
            raise DecodeError("it is over protobuf's limit of 2 GiB")
        return onnx.ModelProto.FromString(bytes(_without_weights(file, "model", size)))
    except (DecodeError, RecursionError) as error:
        raise mpsx.InvalidValueError(f"it is cut off, or is not an ONNX model: {error}") from None
