"""A model's graph, in plain Python. Each value has one name in the whole model."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any


@dataclass(eq=False)
class Node:
    """`kind` is the op, after its domain if it has one. An empty name is a value left out."""

    kind: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any] = field(default_factory=dict)
    opset: int = 1
    label: str = ""
    # What runs if our own op declines: the nodes that it replaced, or ONNX's function for the op,
    # which is found from the serialized NodeProto.
    fallback: "Graph | bytes | None" = None

    def graphs(self) -> list["Graph"]:
        held = (*self.attributes.values(), self.fallback)
        return [each for each in held if isinstance(each, Graph)]

    def reads(self) -> list[str]:
        """Its inputs, and the values from outside that its graphs use."""
        names = [name for name in self.inputs if name]
        for graph in self.graphs():
            names += graph.captures()
        return names

    def __str__(self) -> str:
        return f"{self.kind} node {self.label!r}" if self.label else self.kind


@dataclass(eq=False)
class Graph:
    """A node comes after those whose outputs it reads. Constants are kept apart, by name."""

    inputs: list[str]
    nodes: list[Node]
    outputs: list[str]

    def walk(self) -> Iterator[Node]:
        """Every node, including those of the nodes' graphs."""
        for node in self.nodes:
            yield node
            for graph in node.graphs():
                yield from graph.walk()

    def reads(self) -> list[str]:
        """A name for each use of a value."""
        return [*(name for node in self.nodes for name in node.reads()), *self.outputs]

    def captures(self) -> list[str]:
        own = {*self.inputs, *(name for node in self.nodes for name in node.outputs)}
        return [name for name in self.reads() if name not in own]

    def drop_unused(self) -> None:
        wanted, kept = set(self.outputs), []
        for node in reversed(self.nodes):
            if not wanted.isdisjoint(node.outputs):
                for graph in node.graphs():
                    graph.drop_unused()
                wanted.update(node.reads())
                kept.append(node)
        self.nodes = kept[::-1]
