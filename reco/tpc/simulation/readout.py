"""Sum the signals on each pad, add noise, and keep the samples above the threshold as digits.

A thread reads one pad in one time fragment. It sums in integers, so the order of the signals does not matter. A digit is
labelled with the particle whose step gave it the most charge; of equals, with that which comes last in the particles' table.
"""

from typing import NamedTuple

from numpy import float32, int16, int32, int64

from reco import kernels as rk
from reco.tpc.charge_map import FRAGMENT, Digits, Frame
from reco.tpc.detector import Chamber, PadRows, Pads, row_in_sector
from reco.tpc.simulation.particles import Keys
from reco.tpc.simulation.signals import BINS, FULL_SHARE, PADS, Signals
from reco.tpc.simulation.transport import Steps

THRESHOLD = 3.0  # ADC
FULL_SCALE = 950  # ADC: ten bits, less the pedestal
STEPS_PER_ADC = 64.0  # while summing
NO_SIGNAL = -1
FIRST_NOISE_DRAW = FRAGMENT  # the draws before it give the noise in each time bin that has a signal


class Electronics(rk.Table):
    """One row."""

    noise = rk.column(float32, "Of one sample.", "ADC")
    quiet_bins = rk.column(float32, "The mean wait for noise alone to pass the threshold.", "time bins")


class RowFragments(rk.Ranges):
    """Each pad row's time fragments."""


class SignalBuckets(rk.Ranges, rows=rk.Total(RowFragments)):
    """The signals that reach a pad row in a time fragment."""


class SignalCursors(rk.Cursors, rows=SignalBuckets):
    """How far each bucket is filled."""


class BucketedSignals(rk.Table, rows=rk.Total(SignalBuckets), cleared=False, unordered=True):
    """The signals, bucket by bucket."""

    signal = rk.column(int32, "A row of the signals.")
    first_pad = rk.column(int16, "Its first pad.")


class Readings(rk.Ranges, rows=1):
    """One for each pad in each fragment."""


class ReadingDigits(rk.Ranges, rows=rk.Total(Readings)):
    """The digits of a pad in a time fragment."""


class LabelledDigits(Digits, rows=rk.Total(ReadingDigits), cleared=False):
    """The digits, by fragment, pad and time."""

    particle = rk.column(int32, "The particle whose step gave it the most charge, or -1.")


class Sources(rk.Group):
    """The signals and the noise."""

    steps: Steps
    signals: Signals
    buckets: SignalBuckets
    bucketed: BucketedSignals
    electronics: Electronics
    keys: Keys


class PadLayout(rk.Group):
    """The tables that lead from a reading's number to its pad and time fragment."""

    rows: RowFragments
    pads: Pads
    pad_rows: PadRows


class Reading(NamedTuple):
    """One pad in one time fragment."""

    number: int
    pad_row: int
    pad: int
    first_bin: int
    bucket: int


@rk.kernel(over=PadRows)
def count_fragments(i: int, frame: Frame, rows: rk.Out[RowFragments]) -> None:
    """A simulated frame is a whole number of fragments."""
    rows.count[i] = frame.bins[0] // FRAGMENT


def buckets_of(i: int, steps: Steps, signals: Signals, rows: RowFragments) -> range:
    """A signal is in the bucket of each time fragment that it reaches."""
    pad_row = steps.pad_row[i]
    first = max(signals.first_bin[i], 0) // FRAGMENT
    last = min((signals.first_bin[i] + BINS - 1) // FRAGMENT, rows.count[pad_row] - 1)
    return range(rows.start[pad_row] + first, rows.start[pad_row] + last + 1)


def store_bucketed(i: int, row: int, signals: Signals, bucketed: rk.Out[BucketedSignals]) -> None:
    bucketed.signal[row] = i
    bucketed.first_pad[row] = signals.first_pad[i]


SORT_INTO_BUCKETS = rk.group_by(
    buckets_of,
    over=Steps,
    buckets=SignalBuckets,
    via=SignalCursors,
    into=store_bucketed,
    names=["count_signals", "bucket_signals"],
)


@rk.kernel(over=Readings)
def count_readings(i: int, pads: Pads, rows: RowFragments, readings: rk.Out[Readings]) -> None:
    """Every pad is read, since even an empty one has noise."""
    readings.count[i] = len(pads) * rows.count[0]


def reading_of(i: int, layout: PadLayout) -> Reading:
    fragment = i // len(layout.pads)
    pad_in_chamber = i % len(layout.pads)
    pad_row = layout.pads.pad_row[pad_in_chamber]
    pad = pad_in_chamber - layout.pad_rows.first_pad[pad_row]
    return Reading(i, pad_row, pad, fragment * FRAGMENT, layout.rows.start[pad_row] + fragment)


def signals_near(reading: Reading, buckets: SignalBuckets) -> range:
    """The rows of the bucketed signals that reach the reading's pad row and time fragment."""
    return range(buckets.start[reading.bucket], buckets.start[reading.bucket] + buckets.count[reading.bucket])


def wait_for_noise(uniform: float, electronics: Electronics) -> float:
    """The number of time bins until noise alone passes the threshold, which is exponential."""
    return -electronics.quiet_bins[0] * rk.log(uniform)


def is_silent(reading: Reading, sources: Sources) -> bool:
    """Most pads have neither a signal nor noise above the threshold, and need not be read bin by bin."""
    for_wait, _ = rk.uniforms(sources.keys.noise[0], reading.number, FIRST_NOISE_DRAW)
    if wait_for_noise(for_wait, sources.electronics) < float(FRAGMENT):
        return False
    n_signals = 0
    for entry in signals_near(reading, sources.buckets):
        n_signals += 0 <= reading.pad - sources.bucketed.first_pad[entry] < PADS
    return n_signals == 0


def sum_signals(reading: Reading, sources: Sources, adc: rk.Array[int32], strongest: rk.Array[int64]) -> None:
    """Sum each bin's charge in fine steps. `strongest` has its largest contribution above bit 32, and that particle below."""
    signals = sources.signals
    for k in range(FRAGMENT):
        adc[k] = 0
        strongest[k] = NO_SIGNAL
    for entry in signals_near(reading, sources.buckets):
        signal = sources.bucketed.signal[entry]
        pad = reading.pad - sources.bucketed.first_pad[entry]  # within the signal
        if not (0 <= pad < PADS and signals.pad_shares[signal, pad]):
            continue
        per_share = signals.adc[signal] * float(signals.pad_shares[signal, pad]) * (STEPS_PER_ADC / rk.square(FULL_SHARE))
        first = signals.first_bin[signal] - reading.first_bin
        for k in range(max(first, 0), min(first + BINS, FRAGMENT)):
            charge = int(min(per_share * float(signals.bin_shares[signal, k - first]), STEPS_PER_ADC * float(FULL_SCALE)))
            if charge:
                adc[k] += charge
                strongest[k] = max(strongest[k], (charge << 32) | sources.steps.particle[signal])


def digitise(reading: Reading, sources: Sources, adc: rk.Array[int32]) -> None:
    """Add noise to each bin that has a signal, and round it to ADC counts. What stays below the threshold becomes 0."""
    key = sources.keys.noise[0]  # read before the loop, which a CPU then runs twice as fast
    noise = sources.electronics.noise[0]
    for k in range(FRAGMENT):
        if adc[k]:
            normal, _ = rk.normals(key, reading.number, k)
            sample = float(adc[k]) / STEPS_PER_ADC + noise * normal
            adc[k] = min(int(sample + 0.5), FULL_SCALE) if sample > THRESHOLD else 0


def add_noise_digits(reading: Reading, sources: Sources, adc: rk.Array[int32], strongest: rk.Array[int64]) -> None:
    """In bins without a signal, only the rare samples that pass the threshold are drawn, from the Gaussian's tail."""
    time = 0.0
    draw = FIRST_NOISE_DRAW
    while True:
        for_wait, for_height = rk.uniforms(sources.keys.noise[0], reading.number, draw)
        draw += 1
        time += wait_for_noise(for_wait, sources.electronics)
        if not time < float(FRAGMENT):
            return
        if strongest[int(time)] == NO_SIGNAL:
            height = rk.sqrt(rk.square(THRESHOLD) - 2.0 * rk.square(sources.electronics.noise[0]) * rk.log(for_height))
            adc[int(time)] = int(height + 0.5)


def read_pad(reading: Reading, sources: Sources, adc: rk.Array[int32], strongest: rk.Array[int64]) -> None:
    """Fill in each time bin's ADC counts, or 0, and its strongest signal."""
    sum_signals(reading, sources, adc, strongest)
    digitise(reading, sources, adc)
    add_noise_digits(reading, sources, adc, strongest)


@rk.kernel(over=ReadingDigits)
def count_digits(i: int, sources: Sources, layout: PadLayout, ranges: rk.Out[ReadingDigits]) -> None:
    """Read a pad, only to count its digits."""
    reading = reading_of(i, layout)
    if is_silent(reading, sources):
        return
    adc = rk.local(FRAGMENT, int32)
    strongest = rk.local(FRAGMENT, int64)
    read_pad(reading, sources, adc, strongest)
    count = 0
    for k in range(FRAGMENT):
        count += adc[k] > 0
    ranges.count[i] = count


@rk.kernel(over=ReadingDigits)
def write_digits(
    i: int, sources: Sources, layout: PadLayout, chamber: Chamber, ranges: ReadingDigits, digits: rk.Out[LabelledDigits]
) -> None:
    """Read the pad again, with the same noise, and store its digits."""
    if not ranges.count[i]:
        return
    reading = reading_of(i, layout)
    adc = rk.local(FRAGMENT, int32)
    strongest = rk.local(FRAGMENT, int64)
    read_pad(reading, sources, adc, strongest)
    digit = ranges.start[i]
    for k in range(FRAGMENT):
        if adc[k] > 0:
            digits.sector[digit] = reading.pad_row // chamber.rows[0]
            digits.row[digit] = row_in_sector(reading.pad_row, chamber)
            digits.pad[digit] = reading.pad
            digits.time[digit] = reading.first_bin + k
            digits.adc[digit] = adc[k]
            digits.particle[digit] = -1 if strongest[k] == NO_SIGNAL else strongest[k] & 0xFFFFFFFF
            digit += 1


READOUT = rk.Processor(
    "readout",
    [
        count_fragments,
        rk.Scan(RowFragments),
        *SORT_INTO_BUCKETS,
        count_readings,
        rk.Scan(Readings),
        count_digits,
        rk.Scan(ReadingDigits),
        write_digits,
    ],
    __doc__,
)
