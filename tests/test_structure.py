"""Imports point one way, and the public names change only on purpose."""

import ast
from pathlib import Path

import reco

PACKAGE = Path(reco.__file__).parent
# From the bottom up, as in docs/architecture.md. A part may import those of earlier levels only.
LEVELS = [
    ["engine"],
    ["debug", "parallel"],
    ["kernels"],
    ["tracking"],
    ["io.unpack"],  # from here to io.columns, a path becomes named columns, with no detector involved
    ["io.input_table"],
    ["io.csv_table", "io.arrays"],
    ["io.columns"],
    ["pixels"],
    ["silicon", "tpc"],
    ["barrel", "alone", "tables"],
    ["io"],
    ["sim"],
    ["qa"],
    ["plot", "distributed"],
    ["__init__"],
    ["lab", "course"],
    ["cli"],
    ["__main__"],
]
LEVEL_OF = {part: level for level, parts in enumerate(LEVELS) for part in parts}


def part_of(names):
    """A module that has a level of its own, or else its package."""
    return next((part for part in (".".join(names[:2]), ".".join(names[:1])) if part in LEVEL_OF), "__init__")


def imported_parts(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        else:
            names = [f"{node.module}.{alias.name}" for alias in node.names] if isinstance(node, ast.ImportFrom) else []
        for package, *inside in (name.split(".") for name in names):
            if package == "reco":
                yield part_of(inside)


def test_imports_point_downwards():
    assert list(imported_parts("import reco\ndef f():\n from reco import qa, chain")) == ["__init__", "qa", "__init__"]
    upwards = [
        (str(path), other)
        for path in PACKAGE.rglob("*.py")
        for own in [part_of(path.relative_to(PACKAGE).with_suffix("").parts)]
        if not {"simulation", "truth", "display"} & {*path.with_suffix("").parts[-2:]}
        for own in [Path(path.relative_to(PACKAGE).parts[0]).stem]
        for other in imported_parts(path.read_text(encoding="utf-8"))
        if other != own and LEVEL_OF[other] >= LEVEL_OF[own]
    ]
    assert upwards == []


def test_the_public_names():
    functions = "associate chain check cluster compare compress device fit load read read_all run_files simulate write"
    parts = "barrel course kernels lab plot qa tables tpc"
    assert dir(reco) == sorted(["RecoError", *functions.split(), *parts.split()])
    assert all(getattr(reco, name).__doc__ for name in dir(reco))
