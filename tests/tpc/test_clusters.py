"""The TPC's cluster finder against a plain reference on dense images."""

import gzip
import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial import KDTree

import reco

FIELDS = ["row", "pad", "time", "sigma_pad", "sigma_time", "q_max", "q_tot", "flags"]


def without_noisy_pads(image):
    streak = np.zeros(len(image), int)
    for pad, fired in enumerate(image > 0):
        streak[pad] = np.bincount(ndimage.label(fired)[0])[1:].max(initial=0)
    noisy = ((image > 0).sum(axis=1) >= 0.5 * max(image.shape[1], 1000)) | (streak >= 200)
    return image * ~(noisy & (image.max(axis=1) < 700))[:, None]


def reference_peaks(q):
    """On an image with a margin of zeros."""

    def beside(a, b):
        return np.roll(q, (-a, -b), (0, 1))

    is_peak = q > 3
    for a, b in itertools.product((-1, 0, 1), repeat=2):
        is_peak &= q >= beside(a, b) if (a, b) <= (0, 0) else q > beside(a, b)
    kept = is_peak.copy()
    for (p, t), a, b in itertools.product(np.argwhere(is_peak), range(-2, 3), range(-3, 4)):
        if is_peak[p + a, t + b] and q[p + a, t + b] > q[p, t]:
            between = [q[p + np.sign(a), t + k * np.sign(b)] for k in ((1, 2) if abs(b) == 3 else (1,))]
            kept[p, t] &= any(q[p, t] - r > 10 and (q[p, t] - r) / q[p, t] > 76 / 255 + 1e-7 for r in between)
    return kept


def reference(images):
    """ALICE's steps as each digit sees them, in float64."""
    found, offsets = [], list(itertools.product(range(-2, 3), repeat=2))
    for row, image in enumerate(images):
        q = np.pad(without_noisy_pads(image.astype(int)), 4)
        peaks = reference_peaks(q)
        near = ndimage.correlate(peaks.astype(int), np.ones((3, 3), int), mode="constant")
        far = sum(np.roll(peaks, (-a, -b), (0, 1)) & (np.roll(q, (-int(a / 2), -int(b / 2)), (0, 1)) > 0) for a, b in offsets)
        sharers = np.where(near > 0, near, far)
        for p, t in np.argwhere(peaks):
            inner = [(a, b) for a, b in offsets if max(abs(a), abs(b)) < 2]
            outer = [(a, b) for a, b in offsets if not near[p + a, t + b] and q[p + np.sign(a), t + np.sign(b)]]
            a, b = np.array([(a, b) for a, b in inner + outer if q[p + a, t + b]]).T
            weights, split = q[p + a, t + b] / sharers[p + a, t + b], sharers[p + a, t + b] > 1
            means = [np.average(axis, weights=weights) for axis in (a, b)]
            widths = [np.average((axis - mean) ** 2, weights=weights) ** 0.5 for axis, mean in zip((a, b), means, strict=True)]
            low, high = p - 4 < 2, p - 4 >= len(image) - 2
            means[0] = 0 if (means[0] > 0 if low else high and means[0] < 0) else means[0]
            flags = (split & (a != 0)).any() + 2 * (split & (b != 0)).any() + 4 * (low or high) + 8 * (min(widths) < 1 / 64)
            if weights.sum() > 5 + 1e-9:
                found.append((row, p - 4 + means[0], t - 4 + means[1], *widths, q[p, t], weights.sum(), flags))
    return pd.DataFrame(found, columns=FIELDS)


def assert_equal_to_reference(images, on):
    """Each packed value is the nearest to the reference's, and the order is by row, time and pad."""
    clusters, expected = reco.tpc.cluster(images, on=on), reference(images)
    assert len(clusters) == len(expected)
    where = [np.stack([np.asarray(each[name], float) for name in FIELDS[:3]], 1) * (100, 1, 1) for each in (clusters, expected)]
    expected = expected.iloc[KDTree(where[1]).query(where[0])[1]]
    assert expected.index.is_unique and np.array_equal(np.lexsort(where[0].T[[1, 2, 0]]), np.arange(len(clusters)))
    steps = {"pad": 1 / 64, "time": 1 / 64, "sigma_pad": 1 / 32, "sigma_time": 1 / 32, "q_tot": 1}
    for name in FIELDS:
        values = np.asarray(clusters[name], float) * (steps[name] if name.startswith("sigma") else 1)
        assert np.abs(values - expected[name].to_numpy(float)).max(initial=0) <= 0.5001 * steps.get(name, 0), name
    return clusters


def test_the_sphenix_block_equals_the_reference(data, on):
    with gzip.open(data("sphenix/adc-block.npy.gz")) as file:
        adc = np.load(file).transpose(2, 0, 1).astype(int)
    clusters = assert_equal_to_reference(np.where(adc > 0, adc - 64, 0), on)
    assert len(clusters) > 2000 and all((np.asarray(clusters.flags) & bit).any() for bit in (1, 2, 4, 8))


@pytest.mark.slow
@given(st.integers(0, 2**32), st.sampled_from([5, 12, 40, 900]), st.floats(0.05, 1))
def test_images_full_of_ties_equal_the_reference(on, seed, largest, occupancy):
    rng = np.random.default_rng(seed)
    image = np.zeros((1, 66, 66), int)  # the patch straddles two tiles and two fragments, and touches the edges
    image[0, -14:, -14:] = rng.integers(1, largest, (14, 14)) * (rng.random((14, 14)) < occupancy)
    assert_equal_to_reference(image if seed % 2 else image[:, ::-1, ::-1], on)


@pytest.mark.parametrize("second, winner", [((6, 5), (6, 5)), ((5, 6), (5, 6)), ((6, 4), (6, 4)), ((4, 6), (5, 5))])
def test_of_two_equal_neighbours_the_higher_pad_and_then_the_later_bin_is_the_peak(second, winner, on):
    digits = pd.DataFrame({"sector": 0, "row": 0, "pad": [5, second[0]], "time": [5, second[1]], "adc": 50})
    frame = reco.read(digits, detector="tpc")
    run = reco.chain(frame.detector).start(frame, on).until("ordering")
    assert list(zip(run["peaks"].pad, run["peaks"].time, strict=True)) == [winner] and run["clusters"].q_tot.tolist() == [100]


def test_noisy_pads_are_masked_unless_they_saturate(on):
    image = np.zeros((1, 40, 1200), int)
    image[0, 5, ::2] = image[0, 10, 50:250] = image[0, 15, 50:249] = image[0, 20, 50:300] = image[0, 39, :] = 20
    image[0, 20, 100], image[0, 30, 7] = 700, 9
    assert set(np.round(assert_equal_to_reference(image, on).pad.tolist())) == {15, 20, 30}


@pytest.mark.slow
def test_a_flooded_row_equals_the_reference(on):
    image = np.random.default_rng(1).integers(1, 800, (1, 130, 390))
    assert len(assert_equal_to_reference(image, on)) > 4000


@pytest.mark.parametrize("adc, message", [(np.ones(5), "shape"), (np.ones((300, 4)), "256 pads"), ([[0.5]], "cannot hold 0.5")])
def test_a_bad_image_is_refused(adc, message):
    with pytest.raises(reco.RecoError, match=message):
        reco.tpc.cluster(adc)
