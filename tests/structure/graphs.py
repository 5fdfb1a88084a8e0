"""Checks on a graph of dependencies, which maps each module to the set that it uses."""

import graphlib


def find_circle(graph):
    """Some modules that depend on each other in a circle, or an empty list."""
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return []
