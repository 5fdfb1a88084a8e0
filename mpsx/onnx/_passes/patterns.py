"""Finds small trees of nodes in a graph, and replaces them by rules.

A pattern describes a value. A string matches any value and names it; where the name comes again,
the value must be the same. A float matches a constant of that number.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mpsx.onnx._graph import Graph, Node
from mpsx.onnx._passes.editor import Editor
from mpsx.onnx._tensors import is_known

COMMUTATIVE = ("Add", "Mul")


class Made:
    """The first output of a node of that kind. With `name`, the node is kept under it."""

    def __init__(self, kind: str, *inputs: "Pattern", name: str = "", rest: bool = False) -> None:
        self.kind, self.inputs, self.name = kind, inputs, name
        self.allows_more_inputs = rest


class Either:
    """The first of these that matches."""

    def __init__(self, *choices: "Pattern") -> None:
        self.choices = choices


class Constant(NamedTuple):
    name: str


class Number(NamedTuple):
    """A constant of one element, which is `value` if that is given."""

    name: str = ""
    value: float | None = None
    highest_rank: int = 0


class Named(NamedTuple):
    """A value that matches `pattern`, which is no part of what is replaced."""

    name: str
    pattern: "Pattern"


Pattern: TypeAlias = str | float | Made | Either | Constant | Number | Named


@dataclass(frozen=True)
class Match:
    editor: Editor
    makers: Mapping[str, Node]
    values: Mapping[str, str]
    named_nodes: Mapping[str, Node]
    nodes: tuple[Node, ...] = ()  # each after its sources, so the root is last

    def constant(self, name: str) -> Any:
        return self.editor.value(self.values[name])

    def is_private(self, name: str) -> bool:
        """Whether only one node reads the result of the node that has this name."""
        return self.editor.uses[self.named_nodes[name].outputs[0]] == 1

    def node(self, kind: str, inputs: Sequence[str], **attributes: Any) -> Node:
        """A node to take the root's place. The nodes that matched are its fallback."""
        root = self.nodes[-1]
        fallback = Graph([], list(dict.fromkeys(self.nodes)), root.outputs)
        return Node(kind, list(inputs), root.outputs, attributes, root.opset, root.label, fallback)


class Rule(NamedTuple):
    """`rewrite` gives the nodes that replace the pattern's root, or none to leave it."""

    pattern: Pattern
    rewrite: Callable[[Match], list[Node]]


def _is_number(constant: Any, pattern: Number) -> bool:
    if not (is_known(constant) and constant.size == 1 and constant.ndim <= pattern.highest_rank):
        return False
    if pattern.value is None:
        return True
    number = float(constant.item())
    is_half = constant.dtype.name in ("float16", "bfloat16")
    expected = float(np.array(pattern.value).astype(constant.dtype)) if is_half else pattern.value
    return math.isclose(number, expected, rel_tol=1e-6)


def _matches(pattern: Pattern, value: str, match: Match) -> Iterator[Match]:
    constants = match.editor.constants
    if isinstance(pattern, Made):
        node = match.makers.get(value)
        if node and node.kind == pattern.kind:
            yield from _node_matches(pattern, node, match)
    elif isinstance(pattern, Either):
        for choice in pattern.choices:
            yield from _matches(choice, value, match)
    elif isinstance(pattern, str):
        if not pattern or match.values.get(pattern) == value:
            yield match
        elif value and pattern not in match.values:
            yield replace(match, values={**match.values, pattern: value})
    elif isinstance(pattern, Named):
        if any(_matches(pattern.pattern, value, match)):
            yield from _matches(pattern.name, value, match)
    elif isinstance(pattern, Constant):
        if value in constants:
            yield from _matches(pattern.name, value, match)
    else:
        number = pattern if isinstance(pattern, Number) else Number(value=pattern)
        if _is_number(constants.get(value), number):
            yield from _matches(number.name, value, match)


def _node_matches(pattern: Made, node: Node, match: Match) -> Iterator[Match]:
    count = len(pattern.inputs)
    if len(node.inputs) < count or (len(node.inputs) > count and not pattern.allows_more_inputs):
        return
    if match.named_nodes.get(pattern.name, node) is not node:
        return
    for inputs in (node.inputs, node.inputs[::-1]) if node.kind in COMMUTATIVE else (node.inputs,):
        for found in _all_match(pattern.inputs, inputs, match):
            named = {**found.named_nodes, pattern.name: node} if pattern.name else found.named_nodes
            yield replace(found, named_nodes=named, nodes=(*found.nodes, node))


def _all_match(patterns: Sequence[Pattern], values: Sequence[str], match: Match) -> Iterator[Match]:
    if not patterns:
        yield match
        return
    for found in _matches(patterns[0], values[0], match):
        yield from _all_match(patterns[1:], values[1:], found)


def _rewritten(node: Node, rules: Sequence[Rule], start: Match) -> list[Node]:
    for pattern, rewrite in rules:
        for match in _matches(pattern, node.outputs[0], start):
            if nodes := rewrite(match):
                return nodes
    return [node]


def apply_rules(editor: Editor, rules: Sequence[Rule], known: frozenset[str]) -> None:
    """Goes through each graph once, so a pattern may take in nodes that earlier rules made."""
    for graph in editor.graphs():
        makers: dict[str, Node] = {}
        start, nodes = Match(editor, makers, {}, {}), []
        for node in graph.nodes:
            makers[node.outputs[0]] = node
            new = _rewritten(node, rules, start) if known.isdisjoint(node.outputs) else [node]
            makers |= {each.outputs[0]: each for each in new}
            nodes += new
        graph.nodes = nodes
    editor.tidy()
