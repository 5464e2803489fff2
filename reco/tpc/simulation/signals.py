"""From each step to its signal: ionisation, drift, diffusion, amplification, the pads' response and the pulse's shape.

Electrons are followed one by one. Their charge is summed over pads and over time bins apart, and the signal is the product.
"""

from numpy import float32, int16, int32, uint8

from reco.engine.kernel import kernel
from reco.engine.primitives import local, sqrt
from reco.engine.steps import Processor
from reco.engine.table import Out, Table, column
from reco.parallel.maths import exp, log, square
from reco.parallel.random import normals, uniforms
from reco.tpc.detector import Chamber, PadRows, side_of
from reco.tpc.simulation.particles import Keys, Particles
from reco.tpc.simulation.transport import Steps
from reco.tracking.kalman import Local

PADS, BINS = 10, 14  # that one step can reach
FULL_SHARE = 255.0
COLLISIONS_PER_MM = 1.4  # with the gas, at minimum ionisation
LEAST_TRANSFER, MOST_TRANSFER, ELECTRON_COST = 20.77, 1e4, 37.3  # eV
TRANSFER_POWER = 1.2  # the chance of passing an energy falls with this power of it
MOST_COLLISIONS, MOST_ELECTRONS = 40.0, 6  # in a step; from a collision. Beyond that, each one stands for several.
DIFFUSION_ACROSS, DIFFUSION_ALONG = 0.0661, 0.0699  # √mm
SURVIVAL = 0.528  # the share of electrons that reach the amplification
ADC_PER_ELECTRON = 2000 * 0.00149
GAIN_SPREAD = 0.911  # of a surviving electron's gain, as a share
PEAKING_TIME = 160.0  # ns


class Signals(Table, rows=Steps, cleared=False):
    """What each step induces."""

    adc = column(float32, "The sum over all its cells.", "ADC")
    first_pad = column(int16, "The first pad that it can reach, which may lie outside the row.")
    first_bin = column(int32, "The first time bin.")
    pad_shares = column(uint8, "Each pad's share, in 255ths.", shape=(PADS,))
    bin_shares = column(uint8, "Each time bin's.", shape=(BINS,))


def add_electron(pad: float, time: float, adc: float, bin_length: float, on_pads: Local, in_bins: Local) -> None:
    """Two neighbouring pads share it. Its pulse is 55 u⁴ exp(-4u), with u in peaking times."""
    if 0.0 <= pad < float(PADS - 1) and 0.0 <= time < float(BINS - 4):
        on_pads[int(pad)] += adc * (1.0 - (pad - float(int(pad))))
        on_pads[int(pad) + 1] += adc * (pad - float(int(pad)))
        u = (float(int(time) + 1) - time) * bin_length
        decay, per_bin = exp(-4.0 * u), exp(-4.0 * bin_length)
        for later in range(1, 5):
            in_bins[int(time) + later] += 55.0 * adc * square(square(u)) * decay
            u, decay = u + bin_length, decay * per_bin


def total_of(values: Local, n: int) -> float:
    total = 0.0
    for k in range(n):
        total += values[k]
    return total


@kernel(over=Steps)
def ionise(
    i: int, steps: Steps, particles: Particles, chamber: Chamber, pad_rows: PadRows, keys: Keys, signals: Out[Signals]
) -> None:
    """Free electrons at random places along a step, and bring each to the pads."""
    pad_row, key, bin_mm = steps.pad_row[i], keys.ionisation[0], chamber.drift_velocity[0] * chamber.time_bin[0]
    side, drift = side_of(pad_row, chamber), max(chamber.drift_length[0] - abs(steps.middle[i, 1]), 0.0)
    per_width = side / pad_rows.pad_width[pad_row]
    pad = steps.middle[i, 0] * per_width + 0.5 * float(pad_rows.pads[pad_row] - 1)
    start = particles.t0[steps.particle[i]] / chamber.time_bin[0]
    first_pad, first_bin = int(pad + 100.0) - 100 - (PADS // 2 - 1), int(start) + int(drift / bin_mm) - 4
    pad, time = pad - float(first_pad), (start - float(int(start))) + drift / bin_mm - float(first_bin - int(start))
    on_pads, in_bins = local(PADS, float32), local(BINS, float32)
    for k in range(BINS):
        on_pads[k % PADS], in_bins[k] = 0.0, 0.0
    collisions = min(COLLISIONS_PER_MM * steps.ionisation[i], MOST_COLLISIONS)
    (gap, energy), draw = uniforms(key, i, 0), 1
    place = -0.5 - log(gap) / collisions
    while place < 0.5:
        transfer = min(LEAST_TRANSFER * exp(-log(energy) / TRANSFER_POWER), MOST_TRANSFER)
        electrons = 1 + int((transfer - LEAST_TRANSFER) / ELECTRON_COST)
        weight = COLLISIONS_PER_MM * steps.ionisation[i] / collisions * float(electrons) / float(min(electrons, MOST_ELECTRONS))
        for _ in range(min(electrons, MOST_ELECTRONS)):
            (luck, gain), draw = uniforms(key, i, draw), draw + 2
            if luck < SURVIVAL:
                across, along = normals(key, i, draw - 1)
                at_pad = pad + (place * steps.span[i, 0] + across * DIFFUSION_ACROSS * sqrt(drift)) * per_width
                at_time = time + (along * DIFFUSION_ALONG * sqrt(drift) - side * place * steps.span[i, 1]) / bin_mm
                adc = weight * ADC_PER_ELECTRON / SURVIVAL * (1.0 - GAIN_SPREAD * (1.0 + log(gain)))
                add_electron(at_pad, at_time, adc, chamber.time_bin[0] / PEAKING_TIME, on_pads, in_bins)
        (gap, energy), draw = uniforms(key, i, draw), draw + 1
        place -= log(gap) / collisions
    signals.adc[i], signals.first_pad[i], signals.first_bin[i] = total_of(in_bins, BINS), first_pad, first_bin
    for k in range(PADS):
        signals.pad_shares[i, k] = int(FULL_SHARE * on_pads[k] / total_of(on_pads, PADS) + 0.5)
    for k in range(BINS):
        signals.bin_shares[i, k] = int(FULL_SHARE * in_bins[k] / signals.adc[i] + 0.5)


SIGNALS = Processor("signals", [ionise], __doc__)
