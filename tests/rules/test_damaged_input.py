"""A damaged pickle or saved weight loads as something that works, or raises an mpsx.Error."""

import contextlib
import copy
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import mpsx

from ..kernel_cases import PICKLABLE_KERNELS, Call, variants_of
from .support import counting, run_python

# Pickle's own opcodes can call anything, so only the values that mpsx is handed are changed.
SCALARS = st.one_of(
    st.sampled_from(
        [None, True, 2**31, 2**62, 2**63, -(2**63), 2**200, "int4", "fast", "cpu", b""]
    ),
    st.integers(-3, 20),
    st.floats(),
    st.text(max_size=3),
)
VALUES = st.recursive(
    SCALARS,
    lambda inner: (
        st.lists(inner, max_size=18).map(tuple)
        | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=18,
)


class Reduced:
    """Pickles as whatever an object's __reduce__ gave, after changes."""

    def __init__(self, function, *rest):
        self.function, self.rest = function, rest

    def restore(self):
        arguments, *state = rebuild(self.rest)
        restored = self.function(*arguments)
        if state and state[0] is not None:
            if hasattr(restored, "__setstate__"):
                restored.__setstate__(state[0])
            else:
                vars(restored).update(state[0])
        return restored


def rebuild(value):
    if isinstance(value, Reduced):
        return value.restore()
    if isinstance(value, dict):
        return {key: rebuild(item) for key, item in value.items()}
    return tuple(map(rebuild, value)) if type(value) is tuple else value


def damage(data, value):
    """Replaces or removes one part, at any depth."""
    if isinstance(
        value, mpsx.MultiaryBase | mpsx.NDArray | mpsx.QuantizedArray | mpsx.QuantizationDescriptor
    ):
        function, arguments, *state = value.__reduce_ex__(4)[:3]
        if state and state[0] is not None:
            return Reduced(function, arguments, damage(data, state[0]))
        changed = list(arguments)
        place = data.draw(st.integers(0, len(changed) - 1))
        changed[place] = damage(data, changed[place])
        return Reduced(function, tuple(changed))
    if type(value) in (dict, tuple, list) and value and data.draw(st.integers(0, 9)):
        parts = dict(value if isinstance(value, dict) else enumerate(value))
        key = data.draw(st.sampled_from(sorted(parts, key=lambda key: key != "parameters")))
        if data.draw(st.integers(0, 9)):
            parts[key] = damage(data, parts[key])
        else:
            del parts[key]
        return parts if isinstance(value, dict) else tuple(parts.values())
    return data.draw(SCALARS | VALUES)


def pickle_check(directory):
    variants = st.one_of([st.sampled_from(variants_of(name)) for name in PICKLABLE_KERNELS])

    @given(variants, st.data())
    def check(variant, data):
        _, kernel, sources, _ = Call.of(variant, mpsx.device("cpu"))
        with contextlib.suppress(mpsx.Error):
            loaded = damage(data, kernel).restore()
            repr(copy.copy(loaded))
            if np.prod(loaded.destination_descriptor(*sources).shape, dtype=float) < 1e6:
                loaded(*sources)

    return check


def saved_weight_check(directory):
    path, files = f"{directory}/weight.safetensors", []
    for scheme in ("int4", "int4-symmetric", "int8", "nf4"):
        mpsx.quantize(counting(3, 7), scheme, group_size=4, device="cpu").save(path)
        files.append(Path(path).read_bytes())

    def damage_the_header(data, contents):
        end = 8 + int.from_bytes(contents[:8], "little")
        header = json.loads(contents[8:end])
        if data.draw(st.integers(0, 3)) < 3:
            manifest = damage(data, json.loads(header["__metadata__"]["mpsx"]))
            header["__metadata__"]["mpsx"] = json.dumps(manifest, default=repr)
        else:
            header = damage(data, header)
        text = json.dumps(header, default=repr).encode()
        return len(text).to_bytes(8, "little") + text + contents[end:]

    def damage_the_bytes(data, contents):
        place = data.draw(st.integers(0, len(contents) - 1))
        rest = contents[place + 1 :] if data.draw(st.integers(0, 3)) else b""
        return contents[:place] + data.draw(st.binary(min_size=1, max_size=1)) + rest

    ways = st.sampled_from([damage_the_header, damage_the_header, damage_the_bytes])

    @given(st.sampled_from(files), ways, st.data())
    def check(contents, way, data):
        damaged = way(data, contents)
        # An earlier example's weight may still have the old file mapped.
        Path(path).unlink()
        Path(path).write_bytes(damaged)
        with contextlib.suppress(mpsx.Error):
            weight = mpsx.QuantizedArray.load(path, device="cpu")
            assert weight.dequantize().numpy().shape == weight.shape

    return check


@pytest.fixture(params=[pickle_check, saved_weight_check])
def make_check(request):
    if request.param is saved_weight_check:
        pytest.importorskip("safetensors")
    return request.param


def test_damage(search, make_check, tmp_path):
    settings(search, max_examples=10 * search.max_examples)(make_check(tmp_path))()


def fuzz(make_check, directory):
    """Has libFuzzer choose the damage, by the branches of mpsx that it reaches."""
    import atheris

    check = settings(database=None)(make_check(directory))
    options = ["-runs=10000", "-len_control=0", "-max_len=300", f"-artifact_prefix={directory}/"]
    atheris.Setup(["fuzz", *options], check.hypothesis.fuzz_one_input)
    atheris.Fuzz()


@pytest.mark.slow
def test_damage_guided_by_coverage(make_check, tmp_path):
    pytest.importorskip("atheris")
    run_python(
        "import atheris\n"
        "with atheris.instrument_imports(include=['mpsx']):\n"
        "    import mpsx.formats, mpsx.nn\n"
        f"import {__name__} as module\n"
        f"module.fuzz(module.{make_check.__name__}, {str(tmp_path)!r})"
    )
