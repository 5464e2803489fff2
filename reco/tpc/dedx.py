"""Measure each track's ionisation: the mean of its clusters' charge for each length of path, without the largest.

A few close collisions with electrons give the charges a long tail, which would make the plain mean swing widely. But the
lower part grows faster than the ionisation does: faint clusters scatter more, and lose more to the threshold. An offset and a
power undo that. In a crowd a cluster also collects others' charge, which is taken off again. Clusters at a sector's edge are
left out.

The result tells slow kaons and protons from pions. The final fit needs that, since they scatter and slow far more.
"""

from numpy import float32, int32, uint16

from reco.engine.kernel import Kernel, kernel
from reco.engine.primitives import local, sqrt
from reco.engine.steps import Processor
from reco.engine.table import Out, Settings, Table, column, setting
from reco.parallel.maths import exp, log, square
from reco.tpc.collecting import MergedHits, MergedTracks
from reco.tpc.detector import MOST_ROWS
from reco.tpc.hits import Hits
from reco.tpc.outward_fit import Forecasts, OutwardFits
from reco.tpc.packing import EDGE, SPLIT_IN_PAD, SPLIT_IN_TIME
from reco.tracking.kalman import COT, Q_OVER_PT, Local
from reco.tracking.physics import KAON_MASS, MASSES, PION_MASS, PROTON_MASS, bethe_bloch

STEPS_16 = 512.0  # for a particle at minimum ionisation, in 16 bits


class ChargeModel(Settings):
    lost = setting(12.0, "What a cluster loses to zero suppression.", "ADC", limits=(0, 1e6))
    power = setting(0.9, "The ionisation in a row is proportional to this power of the charge.", limits=(0.1, 2))
    minimum = setting(4.0, "What that gives for each mm at minimum ionisation.", limits=(1e-3, 1e6))
    pile_up = setting(100.0, "The share by which it is too high, for each hit in a mm² around.", "mm²", limits=(0, 1e6))
    split_pile_up = setting(800.0, "The same, if the cluster shares charge with another.", "mm²", limits=(0, 1e6))
    low = setting(2 / 128, "This share of the sorted charges is left out at the bottom.", limits=(0, 1))
    high = setting(0.55, "Those beyond this share are left out too.", limits=(0, 1))
    heavy_margin = setting(
        0.05, "A kaon or proton must explain the ionisation better than a pion by this share.", limits=(0, 1e6)
    )


class Ionisation(Table, rows=MergedTracks):
    """How strongly each track ionises, and what particle that suggests."""

    dedx = column(float32, "The ionisation, relative to its minimum; 0 if the hits have no charges.")
    n_dedx = column(int32, "From how many clusters that is.")
    fit_mass = column(float32, "The mass for which the fit reckons scattering and energy loss.", "GeV")


def charge_per_path(k: int, listed: MergedHits, forecasts: Forecasts, hits: Hits, model: ChargeModel) -> float:
    """0 if the hit does not count."""
    hit = listed.hit[k]
    if not forecasts.path[k] > 0.0 or hits.flags[hit] & EDGE or not hits.charge[hit]:
        return 0.0
    pile_up = model.split_pile_up if hits.flags[hit] & (SPLIT_IN_PAD | SPLIT_IN_TIME) else model.pile_up
    linear = exp(model.power * log(float(hits.charge[hit]) + model.lost))
    return linear / (model.minimum * (1.0 + pile_up * hits.crowding[hit]) * forecasts.path[k])


def insert_sorted(value: float, values: Local, n: int) -> int:
    """It gives the new length. Zeros are left out."""
    if not value > 0:
        return n
    place = n
    while place > 0 and values[place - 1] > value:
        values[place], place = values[place - 1], place - 1
    values[place] = value
    return n + 1


def truncated_mean(values: Local, n: int, model: ChargeModel) -> float:
    first, end, total = int(model.low * float(n)), int(model.high * float(n)), 0.0
    if end <= first:
        return 0.0
    for k in range(first, end):
        total += float(values[k])
    return total / float(end - first)


def likeliest_mass(dedx: float, momentum: float, model: ChargeModel) -> float:
    """Of a pion, kaon or proton. An electron scatters much as a pion does, and counts as one."""
    misfit = local(4, float32)
    for k in range(4):
        misfit[k] = abs(log(dedx / bethe_bloch(momentum / MASSES[k])))
    if min(misfit[0], misfit[1]) <= min(misfit[2], misfit[3]) + model.heavy_margin:
        return PION_MASS
    return KAON_MASS if misfit[2] <= misfit[3] else PROTON_MASS


def write_ionisation(i: int, dedx: float, n: int, fits: OutwardFits, model: ChargeModel, ionisation: Ionisation) -> None:
    momentum = sqrt(1.0 + square(fits.state[i, COT])) / abs(fits.state[i, Q_OVER_PT])
    ionisation.dedx[i], ionisation.n_dedx[i] = dedx, n
    ionisation.fit_mass[i] = likeliest_mass(dedx, momentum, model) if dedx > 0.0 else PION_MASS


@kernel(over=MergedTracks)
def mean_charge(
    i: int,
    merged: MergedTracks,
    listed: MergedHits,
    fits: OutwardFits,
    forecasts: Forecasts,
    hits: Hits,
    model: ChargeModel,
    ionisation: Out[Ionisation],
) -> None:
    """Sort a track's charges in the thread's own memory, and average the lower part."""
    charges, n, first, end = local(MOST_ROWS, float32), 0, merged.start[i], merged.start[i] + merged.first_leg[i]
    for k in range(first, end):
        n = insert_sorted(charge_per_path(k, listed, forecasts, hits, model), charges, n)
    write_ionisation(i, truncated_mean(charges, n, model), n, fits, model, ionisation)


@kernel(over=MergedTracks)
def mean_charge_16(
    i: int,
    merged: MergedTracks,
    listed: MergedHits,
    fits: OutwardFits,
    forecasts: Forecasts,
    hits: Hits,
    model: ChargeModel,
    ionisation: Out[Ionisation],
) -> None:
    """The same with the charges rounded to 16 bits, which halves the memory that each thread needs."""
    charges, n, first, end = local(MOST_ROWS, uint16), 0, merged.start[i], merged.start[i] + merged.first_leg[i]
    for k in range(first, end):
        n = insert_sorted(min(int(charge_per_path(k, listed, forecasts, hits, model) * STEPS_16 + 0.5), 0xFFFF), charges, n)
    dedx = truncated_mean(charges, n, model) / STEPS_16
    write_ionisation(i, dedx, n, fits, model, ionisation)


BY_BITS: dict[int, Kernel] = {32: mean_charge, 16: mean_charge_16}


def dedx(bits: int) -> Processor:
    return Processor("dedx", [BY_BITS[bits]], __doc__)
