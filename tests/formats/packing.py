"""Writers of each format, from its definition, and the float32 weights that they stand for."""

import json

import numpy as np
from safetensors.numpy import save_file


def words(codes, bits):
    """Packs the last axis into 32-bit words, low bits first."""
    per_word = 32 // bits
    fields = codes.astype(np.uint32).reshape(*codes.shape[:-1], -1, per_word)
    return (fields << np.arange(0, 32, bits, dtype=np.uint32)).sum(-1, dtype=np.uint32).copy()


def random_layer(rows, columns, group, bits, seed):
    """Codes (K, N), with zero points and scales (groups, N)."""
    random, shape = np.random.default_rng(seed), (-(-columns // group), rows)
    return (
        random.integers(2**bits, size=(columns, rows)),
        random.integers(2**bits, size=shape),
        (random.uniform(0.2, 0.4, shape) / 2**bits).astype(np.float16),
    )


def gptq(rows=32, columns=128, group=32, bits=4, version=1, act_order=False, zero=None, seed=0):
    codes, zeros, scales = random_layer(rows, columns, group, bits, seed)
    if zero is not None:
        zeros[:] = zero
    groups = np.arange(columns, dtype=np.int32) // group
    if act_order:
        np.random.default_rng(seed).shuffle(groups)
    tensors = {
        "qweight": words(codes.T, bits).T.copy().view(np.int32),
        "qzeros": words((zeros - (version == 1)) % 2**bits, bits).view(np.int32),
        "scales": scales,
        "g_idx": groups,
    }
    return tensors, ((codes - zeros[groups]).astype(np.float32) * scales[groups]).T


def awq(rows=32, columns=128, group=32, seed=0):
    codes, zeros, scales = random_layer(rows, columns, group, 4, seed)
    order = (np.arange(0, rows, 8)[:, None] + [0, 2, 4, 6, 1, 3, 5, 7]).ravel()
    tensors = {
        "qweight": words(codes[:, order], 4).view(np.int32),
        "qzeros": words(zeros[:, order], 4).view(np.int32),
        "scales": scales,
    }
    groups = np.arange(columns) // group
    return tensors, ((codes - zeros[groups]).astype(np.float32) * scales[groups]).T


def mlx(rows=32, columns=128, group=32, bits=4, seed=0):
    codes, zeros, scales = (each.T for each in random_layer(rows, columns, group, bits, seed))
    biases = (-zeros * scales).astype(np.float16)
    tensors = {"weight": words(codes, bits), "scales": scales, "biases": biases}
    weight = codes.astype(np.float32) * scales.repeat(group, 1) + biases.repeat(group, 1)
    return tensors, weight


def named(layer, tensors):
    return {f"{layer}.{name}": values for name, values in tensors.items()}


def write_folder(folder, tensors, config=None, shards=1):
    """Shards take the tensors in turn, so the parts of a layer lie in different files."""
    folder.mkdir(exist_ok=True)
    if config is not None:
        (folder / "config.json").write_text(json.dumps(config))
    files = [f"model-{index + 1:05}-of-{shards:05}.safetensors" for index in range(shards)]
    files = files if shards > 1 else ["model.safetensors"]
    places = {name: files[index % shards] for index, name in enumerate(tensors)}
    for file in files:
        own = {
            name: np.ascontiguousarray(tensors[name]) for name in tensors if places[name] == file
        }
        save_file(own, folder / file)
    if shards > 1:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    return folder


def write_gguf(path, tensors, tokens=("a", "bc"), **options):
    """Each tensor is named for its type."""
    import gguf  # which not every user of this module has

    writer = gguf.GGUFWriter(path, "llama", **options)
    writer.add_token_list(list(tokens))
    for name, data in tensors.items():
        writer.add_tensor(name, data, raw_dtype=gguf.GGMLQuantizationType[name])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def assert_same(weight, expected):
    """No second rounding: only float32's last bit may differ, where a sum is fused."""
    values = weight.dequantize().numpy()
    assert values.shape == np.shape(expected)
    np.testing.assert_allclose(values, expected, rtol=0, atol=2e-7 * np.abs(expected).max())
