#!/usr/bin/python3
"""Fails the build if an include goes back or round, or two structs have one name.

    check_tree.py ROOT STAMP DEPFILE

docs/architecture.md describes the layers.
"""

import collections
import graphlib
import re
import sys
from pathlib import Path
from typing import Iterator

# What each folder may include, besides itself and common/.
LAYERS: dict[str, list[str]] = {
    "common": [],
    "state": [],
    "kernel": [],
    "config": ["kernel"],
    "requests": ["config"],
    "xdp": [],
    "dataplane": ["xdp"],
    "control": ["state", "config", "requests"],
    "hooks": ["config", "requests"],
    "dns": ["requests"],
    "supervisor": ["state", "kernel", "config", "requests", "xdp"],
    "supervisor/tools": ["kernel", "config", "control/auth"],
    "cli": ["kernel", "config", "control/auth"],
    "load": ["config", "control", "dataplane"],
}


def includes(text: str) -> list[str]:
    return re.findall(r'^#include "(\w+/[^"]+)"', text, re.MULTILINE)


def against_layers(sources: dict[str, str]) -> Iterator[str]:
    for path, text in sources.items():
        layer = max((name for name in LAYERS if path.startswith(f"{name}/")), key=len)
        allowed = tuple(f"{name}/" for name in sorted({layer, "common", *LAYERS[layer]}))
        for header in includes(text):
            if header in sources and not header.startswith(allowed):
                yield f"{path} includes {header}, but {layer}/ may use only {', '.join(allowed)}"


def circles(sources: dict[str, str]) -> Iterator[str]:
    """NAME.c and NAME.h count as one."""
    uses: dict[str, set[str]] = collections.defaultdict(set)
    for path, text in sources.items():
        uses[path[:-2]] |= {header[:-2] for header in includes(text)} - {path[:-2]}
    try:
        graphlib.TopologicalSorter(uses).prepare()
    except graphlib.CycleError as error:
        yield "includes go in a circle: " + " -> ".join(reversed(error.args[1]))


def shared_names(sources: dict[str, str]) -> Iterator[str]:
    places = collections.defaultdict(set)
    for path, text in sources.items():
        for name in re.findall(r"\bstruct (\w+) \{", text):
            places[name].add(path)
    for name, paths in places.items():
        if len(paths) > 1:
            yield f"struct {name} is defined in {' and '.join(sorted(paths))}"


def main() -> int:
    root, stamp, depfile = map(Path, sys.argv[1:])
    files = sorted({file for layer in LAYERS for file in (root / layer).rglob("*.[ch]")})
    sources = {str(file.relative_to(root)): file.read_text() for file in files}
    faults = [*against_layers(sources), *circles(sources), *shared_names(sources)]
    for fault in faults:
        print(f"error: {fault}", file=sys.stderr)
    depfile.write_text(f"{stamp}: " + " ".join(str(file).replace(" ", "\\ ") for file in files))
    if not faults:
        stamp.touch()
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
