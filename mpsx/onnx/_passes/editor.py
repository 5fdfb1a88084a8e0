"""A model that is being rewritten."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator

import mpsx
from mpsx.onnx._graph import Graph
from mpsx.onnx._storage import Unread, settled
from mpsx.onnx._tensors import Value, on_device


def _with_inner_graphs(graph: Graph) -> Iterator[Graph]:
    yield graph
    for node in graph.nodes:
        for value in node.attributes.values():
            if isinstance(value, Graph):
                yield from _with_inner_graphs(value)


class Editor:
    """Counts the uses of each value, so that a weight is freed as soon as it is replaced."""

    def __init__(self, graph: Graph, constants: dict[str, Value]) -> None:
        self.root, self.constants = graph, constants
        self.uses: Counter[str] = Counter()
        self._numbers = itertools.count()
        self.tidy()

    def graphs(self) -> Iterator[Graph]:
        """The main graph, and after each graph the branches and bodies of its nodes."""
        return _with_inner_graphs(self.root)

    def tidy(self) -> None:
        """Drops the nodes and constants that nothing uses, and counts again."""
        self.root.drop_unused()
        self.uses = Counter(self.root.outputs)
        for node in self.root.walk():
            self.uses.update(node.inputs)
            for graph in node.graphs():
                self.uses.update(graph.outputs)
        for name in self.constants.keys() - self.uses.keys():
            del self.constants[name]

    def new_name(self) -> str:
        return f"new {next(self._numbers)}"

    def add(self, constant: Value) -> str:
        name = self.new_name()
        is_quantized = isinstance(constant, mpsx.QuantizedArray)
        self.constants[name], self.uses[name] = constant if is_quantized else settled(constant), 1
        return name

    def value(self, name: str) -> Value:
        """A constant. One that is still in its file is read, but not kept."""
        constant = self.constants[name]
        return constant.read() if isinstance(constant, Unread) else constant

    def array(self, name: str) -> mpsx.NDArray:
        """A constant, on the CPU device."""
        array: mpsx.NDArray = on_device(self.value(name), mpsx.device("cpu"))
        return array

    def release(self, names: Iterable[str]) -> None:
        """Ends one use of each."""
        for name in names:
            self.uses[name] -= 1
            if self.uses[name] <= 0:
                self.constants.pop(name, None)
