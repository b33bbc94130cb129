"""Nested lists, tuples, dicts and dataclasses, as a flat list of leaves and a hashable outline."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any

Outline = Any
"""None for a leaf; otherwise the container's type, its keys if it has any, and its items' outlines."""


def flatten(tree: Any) -> tuple[list[Any], Outline]:
    leaves: list[Any] = []
    return leaves, _outline(tree, leaves)


def _outline(tree: Any, leaves: list[Any]) -> Outline:
    if isinstance(tree, dict):
        return type(tree), tuple(tree), tuple([_outline(item, leaves) for item in tree.values()])
    if isinstance(tree, list | tuple):
        return type(tree), None, tuple([_outline(item, leaves) for item in tree])
    if hasattr(type(tree), "__dataclass_fields__") and not callable(tree):
        names = tuple(field.name for field in dataclasses.fields(tree))
        inner: list[Any] = []
        children = tuple([_outline(getattr(tree, name), inner) for name in names])
        if any(hasattr(leaf, "__dlpack__") for leaf in inner):  # without arrays, it is a setting: one leaf
            leaves += inner
            return type(tree), names, children
    leaves.append(tree)
    return None


def unflatten(outline: Outline, leaves: Iterable[Any]) -> Any:
    return _fill(outline, iter(leaves))


def _fill(outline: Any, leaves: Iterator[Any]) -> Any:
    if outline is None:
        return next(leaves)
    kind, keys, children = outline
    items = [_fill(child, leaves) for child in children]
    if not issubclass(kind, dict | list | tuple):
        record = object.__new__(kind)
        for name, item in zip(keys, items, strict=True):
            object.__setattr__(record, name, item)
        return record
    if keys is not None:
        tree = kind.__new__(kind)  # the constructors of dict's subclasses differ
        tree.update(dict(zip(keys, items, strict=True)))
        return tree
    return kind._make(items) if hasattr(kind, "_make") else kind(items)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    leaves, outline = flatten(tree)
    return unflatten(outline, [function(leaf) for leaf in leaves])


def count(outline: Outline) -> int:
    return 1 if outline is None else sum(map(count, outline[2]))


def in_order(tree: Any, outline: Outline) -> list[Any] | None:
    """A tree's leaves in an outline's order, if it fits. Lists pass for tuples, and keys may be shuffled."""
    leaves, own = flatten(tree)
    if own == outline:
        return leaves
    if not (
        own and outline and len(own[2]) == len(outline[2]) and set(own[1] or ()) == set(outline[1] or ())
    ):
        return None
    pick = (lambda key: getattr(tree, key)) if own[1] and not isinstance(tree, dict) else tree.__getitem__
    pairs = zip(outline[1] or range(len(own[2])), outline[2], strict=True)
    parts = [in_order(pick(key), child) for key, child in pairs]
    return None if None in parts else [leaf for part in parts for leaf in part or ()]
