"""Whether a seed can form in a detector at all. If none can, its chain would find no track in any event."""

from __future__ import annotations

import numpy as np

from reco.engine.chain import Chain
from reco.engine.errors import RecoError
from reco.silicon.detector import LARGEST_PIXEL, LONGEST_SHORT_STRIP, SiliconDetector
from reco.silicon.doublets import count_doublets
from reco.silicon.layers import BEAM_REACH, crossing_order

SEED_LAYERS = 3


def _lies_across_the_beam(detector: SiliconDetector) -> np.ndarray:
    """For each module, whether the z axis passes through it."""
    normal = detector.axes[:, 2]
    faces_z = np.abs(normal[:, 2]) > np.sqrt(0.5)
    crossing = np.zeros_like(detector.centres)
    crossing[faces_z, 2] = (detector.centres * normal).sum(axis=1)[faces_z] / normal[faces_z, 2]
    local = np.einsum("nij,nj->ni", detector.axes[:, :2], crossing - detector.centres)
    return faces_z & (np.abs(local) <= detector.half_size).all(axis=1)


def why_no_seed_can_form(detector: SiliconDetector, pixels_only: bool, use_strips: int) -> str | None:
    """use_strips: the largest value of that setting in any pass."""
    layout = detector.pixel_layout if pixels_only else detector.layout
    layers = np.arange(len(layout.layers["barrel"]))
    is_read_out = np.isin(layers, layout.module_layers[detector.modules["masked"] == 0])
    usable = is_read_out & (layout.layers["strips"] <= use_strips)
    if usable.sum() < SEED_LAYERS:
        longest = (LARGEST_PIXEL, LONGEST_SHORT_STRIP, np.inf)[0 if pixels_only else use_strips]
        cells = f" with cells of up to {longest:g} mm" if np.isfinite(longest) else ""
        return f"a seed needs {SEED_LAYERS} layers{cells} that are not masked, and it has {usable.sum()}"
    usable &= ~np.isin(layers, layout.module_layers[_lies_across_the_beam(detector)])
    if usable.sum() < SEED_LAYERS:
        return "its planes lie across the z axis, as in a beam telescope, and seeds need barrels or disks around that axis"
    if np.isin(crossing_order(layout.layers), layers[usable]).sum(axis=1).max() < SEED_LAYERS:
        return (
            f"no straight line that leaves the z axis within {BEAM_REACH:g} mm of the origin crosses {SEED_LAYERS} of its layers"
        )
    return None


def require_seeding_layers(detector: SiliconDetector, chain: Chain, pixels_only: bool) -> None:
    """A chain that makes no doublets, such as one that ends with clusters, suits any geometry."""
    if count_doublets not in chain.kernels:
        return
    use_strips = max(int(setting.value) for name, setting in chain.settings.items() if name.endswith("doublets.use_strips"))
    if reason := why_no_seed_can_form(detector, pixels_only, use_strips):
        raise RecoError(
            f"No track can be found in the detector {detector.name}: {reason}. "
            "To stop at the hits, give products=['hits'], or --products hits."
        )
