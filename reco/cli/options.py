"""From the words of a command line to events and chains."""

from __future__ import annotations

import argparse
import sys
from typing import Any

import reco
from reco.engine import places
from reco.engine.chain import Chain
from reco.engine.places import Placement
from reco.io.detectors import read_detector
from reco.silicon.detector import Detector


def placement(text: str) -> Placement:
    """`gpu`, or `cpu,fit=gpu`."""
    parts = (part.rpartition("=") for part in text.replace(" ", "").split(","))
    rules = {name or "*": place for name, _, place in parts}
    for name in rules.values():
        if not places.PLACE_NAME.fullmatch(name):  # whether it exists is for the machine that does the work to say
            places.place(name)
    return rules


def setting(text: str) -> tuple[str, float]:
    name, _, value = text.partition("=")
    return name, float(value)


def names(text: str) -> dict[str, str | None] | list[str]:
    """`x=posX,y=posY`, or `x,y,z`."""
    parts = [part.strip() for part in text.split(",")]
    pairs = [part.partition("=") for part in parts]
    if len({equals for _, equals, _ in pairs}) > 1:
        raise ValueError(text)
    return {ours.strip(): theirs.strip() or None for ours, _, theirs in pairs} if "=" in text else parts


def numbers(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


def units(text: str) -> Any:
    """`cm`, or `z=cm,error_u=um`."""
    return names(text) if "=" in text else text


def multiplicity(text: str) -> str | float:
    return text if text[:1].isalpha() else float(text)


def how_to_read(options: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(options, name) for name in ("detector", "field", "columns", "units", "cells")}


def how_to_build(options: argparse.Namespace) -> dict[str, Any]:
    same = "pixels_only", "seeding", "fit", "beam", "math", "association", "charge_bits", "limits", "specialise", "products"
    return {name: getattr(options, name, None) for name in same} | {"settings": dict(options.set)}


def chain_for(event: Any, options: argparse.Namespace, workflow: str = "tracking") -> Chain:
    return reco.chain(event.detector, workflow=workflow, **how_to_build(options))


def one_event(options: argparse.Namespace, seed: int = 1) -> Any:
    if options.input is None:
        detector = read_detector(options.detector or "silicon", options.field)
        usual = options.silicon_collisions if isinstance(detector, Detector) else None
        collisions = usual if options.collisions is None else options.collisions
        return reco.simulate(detector, collisions=collisions, multiplicity=options.multiplicity, seed=seed)
    return reco.read(options.input, event=options.event, **how_to_read(options))


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def say(message: object) -> None:
    print(f"reco: {' '.join(str(message).splitlines())}", file=sys.stderr)
