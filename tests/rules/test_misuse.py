"""Whatever the order of calls, the result is right or an mpsx.Error."""

import contextlib
import copy
import gc
import inspect
import pickle
from dataclasses import dataclass, field

import numpy as np
import pytest
from hypothesis import settings, strategies as st
from hypothesis.stateful import (
    Bundle,
    RuleBasedStateMachine,
    consumes,
    initialize,
    multiple,
    rule,
    run_state_machine_as_test,
)

import mpsx
from mpsx import nn

from .support import assert_holds, assert_works, full, identity, raises, upload

VIEWS = st.sampled_from([np.s_[:4], np.s_[4:], np.s_[2:6], np.s_[::2], np.s_[:3:-1]])
# A kernel, what it does to the sources, and how many there are. All of it is exact in uint32.
OPERATIONS = st.sampled_from(
    [
        (nn.Add(), np.add, 2),
        (nn.Multiply(), np.multiply, 2),
        (identity, np.copy, 1),
        (mpsx.StridedSlice([-1]), np.flip, 1),
    ]
)


@dataclass(eq=False)
class Array:
    real: mpsx.NDArray
    model: np.ndarray = field(repr=False)


@dataclass(eq=False)
class Work:
    """A command buffer or a Program, with what it will do to the models of its arrays."""

    real: object
    queue: int
    stage: str
    steps: list = field(default_factory=list, repr=False)
    written: list = field(default_factory=list, repr=False)


class Session(RuleBasedStateMachine):
    arrays, buffers, programs, states = map(Bundle, ["arrays", "buffers", "programs", "states"])

    def __init__(self, device):
        super().__init__()
        self.device, self.queues = device, [device, device.command_queue()]
        self.open_buffers, self.busy_queue = [], 0

    def teardown(self):
        self.device.synchronize()

    def run_on_the_model(self, work):
        """Nothing orders two queues, so the host waits when it turns from one to the other."""
        if work.queue != self.busy_queue:
            self.device.synchronize()
            self.busy_queue = work.queue
        for step in work.steps:
            step()

    def end(self, buffer, stage):
        buffer.stage = stage
        self.open_buffers.remove(buffer)

    @staticmethod
    def allowed_if(condition):
        return contextlib.nullcontext() if condition else raises(RuntimeError)

    @initialize(target=arrays)
    def first_arrays(self):
        return multiple(self.new_array(1, False), self.new_array(11, True))

    @rule(target=arrays, first=st.integers(0, 99), borrowed=st.booleans())
    def new_array(self, first, borrowed):
        model = np.arange(first, first + 8, dtype=np.uint32)
        real = mpsx.asarray(model.copy(), device=self.device, copy=None if borrowed else True)
        return Array(real, model)

    @rule(target=buffers, queue=st.integers(0, 1))
    def new_buffer(self, queue):
        self.open_buffers.append(Work(self.queues[queue].command_buffer(), queue, "encoding"))
        return self.open_buffers[-1]

    @rule(
        buffer=buffers,
        operation=OPERATIONS,
        operands=st.lists(st.tuples(arrays, VIEWS), min_size=3, max_size=3),
    )
    def encode(self, buffer, operation, operands):
        kernel, function, count = operation
        out, *sources = [array.real[view] for array, view in operands[: count + 1]]
        result, *values = [array.model[view] for array, view in operands[: count + 1]]
        with self.allowed_if(buffer.stage == "encoding"):
            kernel.encode(buffer.real, *sources, out=out)
            buffer.steps.append(lambda: np.copyto(result, function(*values)))
            buffer.written.append(operands[0][0].model)

    @rule(buffer=buffers, array=arrays, stranger=st.sampled_from(["shape", "dtype", "device"]))
    def encode_wrongly(self, buffer, array, stranger):
        other = {
            "shape": array.real[:3],
            "dtype": array.real.view("float32"),
            "device": np.ones(8) if self.device.kind == "cpu" else upload("cpu", array.model),
        }[stranger]
        with pytest.raises(mpsx.Error):
            nn.Add().encode(buffer.real, array.real, other, out=array.real)

    @rule(target=states, buffer=buffers, temporary=st.booleans())
    def new_state(self, buffer, temporary):
        x = full(self.device, (4,), 1)
        with self.allowed_if(buffer.stage == "encoding"):
            _, state = mpsx.StridedSlice([2]).encode_with_state(buffer.real, x, temporary=temporary)
            return state, buffer if temporary else None
        return multiple()

    @rule(buffer=buffers, state=states)
    def use_state(self, buffer, state):
        (state, home), x = state, full(self.device, (4,), 1)
        with self.allowed_if(buffer.stage == "encoding" and home in (None, buffer)):
            mpsx.StridedSliceGradient().encode(buffer.real, x, gradient=x[:2], state=state)

    @rule(buffer=buffers)
    def commit(self, buffer):
        allowed = buffer.stage == "encoding"
        if allowed:
            self.run_on_the_model(buffer)
            self.end(buffer, "committed")
        with self.allowed_if(allowed):
            buffer.real.commit()

    @rule(buffer=buffers)
    def wait(self, buffer):
        with self.allowed_if(buffer.stage == "committed"):
            buffer.real.wait()
        assert buffer.real.status == buffer.stage.replace("committed", "completed")

    @rule(buffer=buffers)
    def raise_in_its_block(self, buffer):
        with pytest.raises(ZeroDivisionError), buffer.real:
            raise ZeroDivisionError
        if buffer.stage == "encoding":
            self.end(buffer, "discarded")

    @rule(target=programs, buffer=buffers)
    def compile(self, buffer):
        with self.allowed_if(buffer.stage == "encoding"):
            program = buffer.real.compile()
            self.end(buffer, "compiled")
            return Work(program, buffer.queue, "compiled", buffer.steps)
        return multiple()

    @rule(program=programs, action=st.sampled_from(["run", "commit", "profile", "wait"]))
    def use_program(self, program, action):
        if action != "wait":
            self.run_on_the_model(program)
        if action in ("run", "commit"):
            program.stage = "committed"
        with self.allowed_if(action != "wait" or program.stage == "committed"):
            getattr(program.real, action)()

    @rule(array=arrays)
    def read(self, array):
        pending = (model for buffer in self.open_buffers for model in buffer.written)
        with self.allowed_if(all(model is not array.model for model in pending)):
            assert_holds(array.real, array.model)

    @rule(array=arrays, view=VIEWS, value=st.integers(0, 9))
    def write(self, array, view, value):
        array.real[view].write(value)
        array.model[view] = value

    @rule(thing=consumes(arrays) | consumes(buffers) | consumes(programs))
    def drop(self, thing):
        if thing in self.open_buffers:
            self.end(thing, "discarded")
        thing.real = None


def test_calls_in_any_order(device, search):
    longer = settings(search, stateful_step_count=80)
    run_state_machine_as_test(lambda: Session(device), settings=longer)


CLASSES = [
    member
    for module in (mpsx, nn)
    for name, member in inspect.getmembers(module)
    if inspect.isclass(member)
    and name in module.__all__
    and (issubclass(member, mpsx.MultiaryBase | mpsx.GradientState) or name.endswith("Array"))
] + [mpsx.Device, mpsx.CommandQueue, mpsx.CommandBuffer, mpsx.Program]


@pytest.mark.parametrize("base", CLASSES, ids=lambda base: base.__name__)
def test_an_object_that_was_never_initialized(base):
    """Each use of it, and each use with it as an argument, raises or is harmless."""
    hollow = base.__new__(type("Subclass", (base,), {"__init__": lambda self: None}))
    x, cb = full("cpu", (2, 2), 1), mpsx.device("cpu").command_buffer()
    uses = [repr, str, len, bool, iter, memoryview, np.asarray, copy.copy, pickle.dumps]
    uses += [mpsx.asarray, mpsx.from_dlpack, mpsx.Linear, identity, x.write]
    uses += [
        lambda it: it[0],
        lambda it: it(x),
        lambda it: mpsx.empty((1,), device=it),
        lambda it: identity.encode(it, x),
        lambda it: identity.encode(cb, it),
        lambda it: identity.encode(cb, x, out=it),
        lambda it: identity.encode(cb, x, out=x, state=it),
    ]
    for name in dir(base):
        if not name.startswith("_") or name in ("__enter__", "__dlpack__"):
            for arguments in [(), (x,), (cb, x), (cb, x, x)]:
                uses.append(lambda it, name=name, given=arguments: getattr(it, name)(*given))
    for use in uses:
        # Python's own TypeError is for a call that the class does not offer.
        with contextlib.suppress(mpsx.Error, TypeError):
            use(hollow)
    del hollow
    gc.collect(0)
    assert_works("cpu")
