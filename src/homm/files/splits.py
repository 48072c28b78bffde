"""Takes folders such as `train` and `test` out of the names of classes."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection

Parts = tuple[str, ...]
SPLIT = re.compile(
    r"((images?|imgs?|data|seg|meta)[ _-]?)?"
    r"(train(ing|val)?|val(id(ation|ate)?)?|test(ing)?|dev|eval(uation)?|(hold|held)[ _-]?out)"
    r"([ _-]?(set|split|data|images?|imgs?|\d{4}))?",
    re.IGNORECASE,
)


def without_splits(folders: Collection[str]) -> dict[str, str]:
    """Each folder's path, less the parts that name a split. A `train` beside a `bus` is a class, and stays."""
    paths = {folder: tuple(folder.split("/")) for folder in folders}
    depth = 0
    while any(len(parts) > depth for parts in paths.values()):
        splits = _splits_at(depth, set(paths.values()))
        shorter = {
            folder: parts[:depth] + parts[depth + 1 :] if parts[: depth + 1] in splits else parts
            for folder, parts in paths.items()
        }
        if splits and len(set(shorter.values())) > 1:
            paths = shorter
        else:
            depth += 1
    return {folder: "/".join(parts) for folder, parts in paths.items()}


def _splits_at(depth: int, paths: set[Parts]) -> set[Parts]:
    """The folders at this depth that are splits."""
    tree: dict[Parts, dict[str, set[Parts]]] = defaultdict(lambda: defaultdict(set))
    for parts in paths:
        if len(parts) > depth and parts[depth]:
            tree[parts[:depth]][parts[depth]].add(parts[depth + 1 :])
    splits: set[Parts] = set()
    for parent, children in tree.items():
        named = [name for name in children if SPLIT.fullmatch(name)]
        # Sibling folders with such names are splits if they have no other siblings, or have a class in common.
        if len(named) > 1 and (
            len(named) == len(children) or set.intersection(*map(children.__getitem__, named)) - {()}
        ):
            splits.update((*parent, name) for name in named)
    # An only child is a split if its name is one elsewhere, or if every folder at this depth is named like one.
    known = {parts[-1].lower() for parts in splits}
    only_splits = all(SPLIT.fullmatch(name) for children in tree.values() for name in children)
    for parent, (name, *others) in tree.items():
        if not others and (only_splits or name.lower() in known):
            splits.add((*parent, name))
    return splits
