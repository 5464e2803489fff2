"""The event display puts each hit, cluster and track where it is."""

import io

import numpy as np
import pytest

import reco
from reco.plot.marks import positions
from reco.silicon.display.marks import helices
from reco.silicon.display.module_scene import module_scene
from reco.silicon.event import SiliconEvent


def line_named(axes, label):
    (line,) = [line for line in axes.lines if line.get_label() == label]
    return line


@pytest.mark.parametrize(("view", "quantities"), [("xy", "xy"), ("rz", "zr"), ("3d", "zxy")])
def test_hits_are_drawn_at_the_coordinates_that_the_axes_name(pixel_chain, view, quantities):
    run = pixel_chain.start(reco.simulate(muons={"pt": 2.0, "eta": 0.4, "phi": 1.0}, noise=0), "cpu").until("hits")
    hits = run.columns("hits")
    hits["r"] = np.hypot(hits["x"], hits["y"])
    figure = reco.plot.event(run, view)
    figure.savefig(io.BytesIO(), format="pdf")
    axes = figure.axes[0]
    line = line_named(axes, "hits")
    drawn = line.get_data_3d() if view == "3d" else line.get_data()
    for axis, quantity, values in zip("xyz", quantities, drawn, strict=False):
        assert getattr(axes, f"get_{axis}label")() == f"{quantity} [mm]"
        assert len(values) >= 4 and values == pytest.approx(hits[quantity], abs=0.01)
        low, high = getattr(axes, f"get_{axis}lim")()
        assert low <= values.min() and values.max() <= high


def test_a_modules_clusters_are_drawn_with_ch1_to_the_right(finished):
    clusters = finished["clusters"]
    module = int(clusters.module[0])
    own = clusters[clusters.module == module]
    axes = reco.plot.event(finished, "module", module=module).axes[0]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("ch1", "ch0")
    x, y = line_named(axes, "cluster centres").get_data()
    assert x.tolist() == own.ch1.tolist() and y.tolist() == own.ch0.tolist()


def test_the_module_view_opens_on_several_clusters_and_not_on_one_ragged_one(chain):
    ragged = [(1, 20, ch1) for ch1 in range(10, 36)] + [(1, 19, ch1) for ch1 in range(11, 36, 3)]
    apart = [(2, 70, 90), (2, 80, 120), (2, 100, 100)]
    cells = dict(zip(("module", "ch0", "ch1"), np.transpose(ragged + apart), strict=True))
    event = SiliconEvent(cells | {"charge": np.full(len(ragged + apart), 20.0)}, chain.detector)
    scene = module_scene(chain.start(event, "cpu"))
    assert scene.note.startswith("module 2:") and scene.extent == (76, 164, 56, 124)


def test_drawn_tracks_pass_through_their_hits_along_their_circles(finished):
    rows = np.flatnonzero(finished.columns("tracks")["pt"] > 1)
    mark, tracks = helices(finished, rows, "", ""), finished["tracks"]
    for row in rows[np.abs(tracks.eta[rows]) < 1]:
        drawn, track = mark.xyz[mark.rows == row][:-1], tracks[row]
        hits = positions(finished.columns("hits"))[track.hits.tolist()]
        assert np.linalg.norm(drawn[:, None] - hits, axis=2).min(axis=0).max() < 1e-3
        radius = -track.q * track.pt / (0.0003 * 2)
        centre = 1j * np.exp(1j * track.phi) * (track.d0 + radius)
        assert np.abs(np.abs(drawn[:, 0] + 1j * drawn[:, 1] - centre) - abs(radius)).max() < 4
