"""Files as users save them, and files that are damaged."""

import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest

import mpsx
from mpsx.onnx import UnsupportedError, load

from .support import assert_close, build, floats, reference

X = floats(3, 40)


def affine():
    text = "(float[N, 40] x) => (float[N, 30] y) { p = MatMul(x, w) y = Add(p, b) }"
    return build(text, w=floats(40, 30), b=floats(30))


def save_apart(folder, **options):
    folder.mkdir(exist_ok=True)
    path = folder / "model.onnx"
    onnx.save(affine(), path, save_as_external_data=True, size_threshold=0, **options)
    return path


def point_data_at(path, **entries):
    proto = onnx.load(path, load_external_data=False)
    for entry in proto.graph.initializer[0].external_data:
        entry.value = str(entries.get(entry.key, entry.value))
    path.write_bytes(proto.SerializeToString())


def works(path):
    assert_close(load(path, device="cpu")(X), reference(affine(), X))


def test_a_file_and_a_proto_give_the_same(tmp_path):
    proto = affine()
    onnx.save(proto, tmp_path / "a model.onnx")
    for source in (tmp_path / "a model.onnx", str(tmp_path / "a model.onnx"), proto):
        works(source)
    assert proto == affine()


@pytest.mark.parametrize("options", [{"location": "data"}, {"all_tensors_to_one_file": False}])
def test_external_data(tmp_path, options):
    works(save_apart(tmp_path, **options))


def test_links_as_in_hugging_faces_cache(tmp_path):
    save_apart(tmp_path / "blobs", location="data")
    (tmp_path / "snapshot").mkdir()
    for name in ("model.onnx", "data"):
        (tmp_path / "snapshot" / name).symlink_to(f"../blobs/{name}")
    works(tmp_path / "snapshot/model.onnx")


@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
def test_data_outside_the_folder_is_refused(tmp_path, way):
    path = save_apart(tmp_path / "model", location="data")
    (tmp_path / "model/data").rename(tmp_path / "data")
    (tmp_path / "model/data").symlink_to("../data")
    locations = {"parent": "../data", "absolute": tmp_path / "data", "link": "data"}
    point_data_at(path, location=locations[way])
    with pytest.raises(mpsx.InvalidValueError, match=r"tensor 'w'.*outside the model's folder"):
        load(path)


def test_data_that_is_missing_short_or_no_file(tmp_path):
    path = save_apart(tmp_path, location="data")
    with pytest.raises(mpsx.InvalidValueError, match="load the model by its path"):
        load(onnx.load(path, load_external_data=False))
    os.truncate(tmp_path / "data", 100)
    with pytest.raises(mpsx.InvalidValueError, match="data is cut off: it has 100 bytes"):
        load(path)
    (tmp_path / "data").unlink()
    with pytest.raises(mpsx.InvalidValueError, match=r"should be in .*data: No such file"):
        load(path)
    os.mkfifo(tmp_path / "data")
    with pytest.raises(mpsx.InvalidValueError, match="data is not a file"):
        load(path)


@pytest.mark.parametrize("entry", [{"length": 8}, {"offset": -4}, {"offset": "soon"}])
def test_a_wrong_place_in_the_data(tmp_path, entry):
    path = save_apart(tmp_path, location="data")
    point_data_at(path, **entry)
    with pytest.raises(mpsx.InvalidValueError, match="tensor 'w'"):
        load(path)


def test_a_cut_file_is_refused(tmp_path):
    data, path = affine().SerializeToString(), tmp_path / "cut.onnx"
    for length in [*range(0, 130, 3), 2000, len(data) - 200]:
        path.write_bytes(data[:length])
        with pytest.raises(mpsx.InvalidValueError, match=r"cut\.onnx: it is cut off"):
            load(path)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"PK\x03\x04" + bytes(100), "not an ONNX model"),
        (b"<!DOCTYPE html><html></html>", "not an ONNX model"),
        (b"\x10\0\0\0\0\0\0\0" + b'{"a": "header"} ', "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_foreign_file_is_refused(tmp_path, data, message):
    (tmp_path / "model.onnx").write_bytes(data)
    with pytest.raises(mpsx.InvalidValueError, match=message):
        load(tmp_path / "model.onnx")


def test_damaged_bytes_raise_only_our_errors(tmp_path):
    data, random = affine().SerializeToString(), np.random.default_rng(0)
    outside_weights = [*range(100), *range(len(data) - 230, len(data))]
    refused = 0
    for place in outside_weights:
        damaged = bytearray(data)
        damaged[place] = random.integers(256)
        (tmp_path / "model.onnx").write_bytes(damaged)
        try:
            load(tmp_path / "model.onnx", device="cpu")(X)
        except mpsx.Error:
            refused += 1
    assert refused > 100


def test_what_is_no_model(tmp_path):
    with pytest.raises(mpsx.InvalidValueError, match="No such file"):
        load(tmp_path / "absent.onnx")
    with pytest.raises(mpsx.InvalidValueError, match="is not a file"):
        load(tmp_path)
    with pytest.raises(mpsx.InvalidTypeError, match=r"a path or an onnx\.ModelProto, not bytes"):
        load(affine().SerializeToString())


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.int8, bool, ml_dtypes.int4])
@pytest.mark.parametrize("shape", [(64, 64), (65, 63)])
def test_large_tensors_in_nodes_and_branches(tmp_path, dtype, shape):
    values = (floats(*shape) * 2).clip(-7, 7).round().astype(dtype)
    proto = build(
        """(bool c) => (float[A, B] y) {
            y = If(c) <
                then_branch = t () => (float[A, B] z) {
                    w = Constant <value = float {0}> ()
                    z = Cast <to = 1> (w)
                },
                else_branch = e () => (float[A, B] z) { z = Cast <to = 1> (v) }
            >
        }"""
    )
    branches = {each.name: each.g for each in proto.graph.node[0].attribute}
    branches["then_branch"].node[0].attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(values))
    branches["else_branch"].initializer.append(onnx.numpy_helper.from_array(values[::-1], "v"))
    onnx.save(proto, tmp_path / "model.onnx")
    model = load(tmp_path / "model.onnx", device="cpu")
    assert_close(model(True), [values.astype(np.float32)], 0)
    assert_close(model(False), [values[::-1].astype(np.float32)], 0)


def test_the_model_outlives_its_file(tmp_path):
    onnx.save(affine(), tmp_path / "model.onnx")
    model = load(tmp_path / "model.onnx", device="cpu")
    os.truncate(tmp_path / "model.onnx", 0)
    assert_close(model(X), reference(affine(), X))


def test_one_error_lists_all_that_is_unsupported():
    proto = build(
        """(float[2] x, double[2] d, bool c) => (int64[A, B] y, float[2] z, string[1] s) {
            y = NonZero(x)
            a = com.microsoft.Mystery(x)
            z = If(c) <
                then_branch = t () => (float[2] r) { r = RandomNormalLike(x) },
                else_branch = e () => (float[2] r) { r = local.Inner(x) }
            >
            s = Cast <to = 8> (d)
        }
        <domain: "local", opset_import: ["": 18]> Inner (x) => (y) { y = Unique(x) }"""
    )
    names = "NonZero; RandomNormalLike; Unique; com.microsoft.Mystery; float64; string"
    with pytest.raises(UnsupportedError, match=f"does not support {names}$"):
        load(proto)


@pytest.mark.parametrize("opset", [6, 1000])
def test_an_opset_out_of_range_is_named(opset):
    with pytest.raises(UnsupportedError, match=f"Add of opset {opset}"):
        load(build("(float[2] x) => (float[2] y) { y = Add(x, x) }", opset))


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Relu(absent)", "'absent' is used, but nothing makes it"),
        ("y = Relu(z) z = Relu(y)", "is used, but nothing makes it"),
        ("y = Relu <slope = 2.0> (x)", "no attribute 'slope'"),
        ("y = Relu(x, x)", "cannot have 2 inputs"),
        ("y = local.Again(x)", "nests over 64 deep"),
    ],
)
def test_an_invalid_graph_is_refused(nodes, message):
    again = '<domain: "local", opset_import: ["local": 1]> Again (x) => (y) { y = local.Again(x) }'
    with pytest.raises(mpsx.InvalidValueError, match=message):
        load(build(f"(float[2] x) => (float[2] y) {{ {nodes} }} {again}"))


def test_progress_counts_the_tensors(tmp_path):
    seen = []
    for source in (affine(), save_apart(tmp_path)):
        load(source, device="cpu", progress=lambda *counts: seen.append(counts))
    assert seen == [(1, 2), (2, 2)] * 2


@pytest.mark.parametrize("options", [{"dtype": "float16"}, {"quantize": "int8"}])
def test_weights_convert_alike_from_a_file_and_a_proto(tmp_path, options):
    text = """(int64[3] ids) => (float[] y, float[] z) {
        x = Gather(table, ids) t = Transpose(w) y = MatMul(x, t) z = MatMul(x, v)
    }"""
    proto = build(text, table=floats(20_000, 64), w=floats(32, 64), v=floats(64, 8))
    onnx.save(proto, tmp_path / "model.onnx")
    ids = [0, 16_384, 19_999]
    expected = [x.numpy() for x in load(proto, device="cpu", **options)(ids).values()]
    assert_close(load(tmp_path / "model.onnx", device="cpu", **options)(ids), expected, 0)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize(("options", "most"), [("", 1.3), ("dtype='float16'", 0.9)])
def test_loading_holds_the_weights_once(tmp_path, options, most):
    weights = {f"w{index}": np.zeros((1024, 1024), np.float32) for index in range(16)}
    nodes = " ".join(f"x{index + 1} = MatMul(x{index}, w{index})" for index in range(16))
    proto = build(f"(float[1, 1024] x0) => (float[1, 1024] x16) {{ {nodes} }}", **weights)
    onnx.save(proto, tmp_path / "model.onnx")
    code = f"""
import re, sys, mpsx
assert "onnx" not in sys.modules
from mpsx.onnx import load
def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
before = peak()
model = load({str(tmp_path / "model.onnx")!r}, device="cpu", {options})
model([[0.0] * 1024])
assert "onnxruntime" not in sys.modules
print((peak() - before) / {sum(each.nbytes for each in weights.values())})
"""
    assert most / 2 < float(subprocess.check_output([sys.executable, "-c", code])) < most
