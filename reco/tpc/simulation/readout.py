"""Sum the signals on each pad, add noise, and keep the samples above the threshold as digits.

A thread reads one pad in one time fragment. It sums in integers, so the order of the signals does not matter.
"""

from typing import NamedTuple

from numpy import float32, int16, int32, int64

from reco.engine.kernel import Scan, kernel
from reco.engine.primitives import atomic_add, local, sqrt
from reco.engine.steps import Processor
from reco.engine.table import Out, Ranges, Table, Total, column
from reco.parallel.buckets import Cursors
from reco.parallel.maths import log, square
from reco.parallel.random import normals, uniforms
from reco.tpc.charge_map import FRAGMENT, Digits, Frame
from reco.tpc.detector import Chamber, PadRows, Pads
from reco.tpc.simulation.particles import Keys
from reco.tpc.simulation.signals import BINS, FULL_SHARE, PADS, Signals
from reco.tpc.simulation.transport import Steps
from reco.tracking.kalman import Local

THRESHOLD = 3.0  # ADC
FULL_SCALE = 950  # ADC: ten bits, less the pedestal
FINE = 64.0  # steps for each ADC count, while summing


class Electronics(Table):
    """One row."""

    noise = column(float32, "Of one sample.", "ADC")
    quiet_bins = column(float32, "The mean wait for noise alone to pass the threshold.", "time bins")


class RowFragments(Ranges):
    """Each pad row's time fragments."""


class SignalBuckets(Ranges, rows=Total(RowFragments)):
    """The signals that reach a pad row in a time fragment."""


class SignalCursors(Cursors, rows=SignalBuckets):
    """How far each bucket is filled."""


class BucketedSignals(Table, rows=Total(SignalBuckets), cleared=False, unordered=True):
    """The signals, bucket by bucket."""

    signal = column(int32, "A row of the signals.")
    first_pad = column(int16, "Its first pad.")


class Readings(Ranges, rows=1):
    """One for each pad in each fragment."""


class ReadingDigits(Ranges, rows=Total(Readings)):
    """The digits of a pad in a time fragment."""


class LabelledDigits(Digits, rows=Total(ReadingDigits), cleared=False):
    """The digits, by fragment, pad and time."""

    particle = column(int32, "The particle whose step gave it the most charge, or -1.")


class Sources(NamedTuple):
    """All that a reading needs."""

    steps: Steps
    signals: Signals
    buckets: SignalBuckets
    bucketed: BucketedSignals
    electronics: Electronics
    keys: Keys


def buckets_of(i: int, steps: Steps, signals: Signals, rows: RowFragments) -> range:
    first, last = max(signals.first_bin[i], 0) // FRAGMENT, (signals.first_bin[i] + BINS - 1) // FRAGMENT
    start = rows.start[steps.pad_row[i]]
    return range(start + first, start + min(last + 1, rows.count[steps.pad_row[i]]))


@kernel(over=PadRows)
def count_fragments(i: int, frame: Frame, rows: Out[RowFragments]) -> None:
    """A simulated frame is a whole number of fragments."""
    rows.count[i] = frame.bins[0] // FRAGMENT


@kernel(over=Steps)
def count_signals(i: int, steps: Steps, signals: Signals, rows: RowFragments, buckets: Out[SignalBuckets]) -> None:
    """Count each bucket's signals."""
    for bucket in buckets_of(i, steps, signals, rows):
        atomic_add(buckets.count, bucket, 1)


@kernel(over=Steps)
def bucket_signals(
    i: int,
    steps: Steps,
    signals: Signals,
    rows: RowFragments,
    buckets: SignalBuckets,
    cursors: Out[SignalCursors],
    bucketed: Out[BucketedSignals],
) -> None:
    """Each signal takes the next free place in its buckets."""
    for bucket in buckets_of(i, steps, signals, rows):
        k = buckets.start[bucket] + atomic_add(cursors.filled, bucket, 1)
        bucketed.signal[k], bucketed.first_pad[k] = i, signals.first_pad[i]


@kernel(over=Readings)
def count_readings(i: int, pads: Pads, rows: RowFragments, readings: Out[Readings]) -> None:
    """Every pad is read, since even an empty one has noise."""
    readings.count[i] = len(pads) * rows.count[0]


def is_silent(i: int, bucket: int, pad: int, sources: Sources) -> bool:
    """Most pads have neither a signal nor noise above the threshold, and need not be read bin by bin."""
    if -sources.electronics.quiet_bins[0] * log(uniforms(sources.keys.noise[0], i, FRAGMENT)[0]) < float(FRAGMENT):
        return False
    near = 0
    for place in range(sources.buckets.start[bucket], sources.buckets.start[bucket] + sources.buckets.count[bucket]):
        near += 0 <= pad - sources.bucketed.first_pad[place] < PADS
    return near == 0


def read_pad(i: int, bucket: int, pad: int, first_bin: int, sources: Sources, adc: Local, strongest: Local) -> None:
    """Each bin's charge, or 0; and its largest contribution above, and that particle below, bit 32."""
    signals, buckets, noise, key = sources.signals, sources.buckets, sources.electronics.noise[0], sources.keys.noise[0]
    for k in range(FRAGMENT):
        adc[k], strongest[k] = 0, -1
    for place in range(buckets.start[bucket], buckets.start[bucket] + buckets.count[bucket]):
        signal, reached = sources.bucketed.signal[place], pad - sources.bucketed.first_pad[place]
        if 0 <= reached < PADS and signals.pad_shares[signal, reached]:
            on_pad = signals.adc[signal] * float(signals.pad_shares[signal, reached]) * (FINE / square(FULL_SHARE))
            early = signals.first_bin[signal] - first_bin
            for k in range(max(early, 0), min(early + BINS, FRAGMENT)):
                charge = int(min(on_pad * float(signals.bin_shares[signal, k - early]), FINE * float(FULL_SCALE)))
                if charge:
                    adc[k], strongest[k] = adc[k] + charge, max(strongest[k], charge << 32 | sources.steps.particle[signal])
    for k in range(FRAGMENT):
        if adc[k]:
            sample = float(adc[k]) / FINE + noise * normals(key, i, k)[0]
            adc[k] = min(int(sample + 0.5), FULL_SCALE) if sample > THRESHOLD else 0
    # In empty bins only the rare samples that pass are drawn, from the Gaussian's tail.
    time, draw = 0.0, FRAGMENT
    while True:
        (wait, height), draw = uniforms(key, i, draw), draw + 1
        time -= sources.electronics.quiet_bins[0] * log(wait)
        if not time < float(FRAGMENT):
            return
        if strongest[int(time)] < 0:
            adc[int(time)] = int(sqrt(square(THRESHOLD) - 2.0 * square(noise) * log(height)) + 0.5)


@kernel(over=ReadingDigits)
def count_digits(
    i: int,
    steps: Steps,
    signals: Signals,
    buckets: SignalBuckets,
    bucketed: BucketedSignals,
    electronics: Electronics,
    keys: Keys,
    rows: RowFragments,
    pads: Pads,
    pad_rows: PadRows,
    counts: Out[ReadingDigits],
) -> None:
    """Read a pad, only to count."""
    adc, strongest, fragment, pad = local(FRAGMENT, int32), local(FRAGMENT, int64), i // len(pads), i % len(pads)
    pad_row, sources = pads.pad_row[pad], Sources(steps, signals, buckets, bucketed, electronics, keys)
    bucket, in_row = rows.start[pad_row] + fragment, pad - pad_rows.first_pad[pad_row]
    if is_silent(i, bucket, in_row, sources):
        return
    read_pad(i, bucket, in_row, fragment * FRAGMENT, sources, adc, strongest)
    count = 0
    for k in range(FRAGMENT):
        count += adc[k] > 0
    counts.count[i] = count


@kernel(over=ReadingDigits)
def write_digits(
    i: int,
    steps: Steps,
    signals: Signals,
    buckets: SignalBuckets,
    bucketed: BucketedSignals,
    electronics: Electronics,
    keys: Keys,
    rows: RowFragments,
    pads: Pads,
    pad_rows: PadRows,
    chamber: Chamber,
    counts: ReadingDigits,
    digits: Out[LabelledDigits],
) -> None:
    """Read it again, with the same noise."""
    if not counts.count[i]:
        return
    adc, strongest, fragment, pad = local(FRAGMENT, int32), local(FRAGMENT, int64), i // len(pads), i % len(pads)
    pad_row, sources, row = pads.pad_row[pad], Sources(steps, signals, buckets, bucketed, electronics, keys), counts.start[i]
    read_pad(i, rows.start[pad_row] + fragment, pad - pad_rows.first_pad[pad_row], fragment * FRAGMENT, sources, adc, strongest)
    for k in range(FRAGMENT):
        if adc[k] > 0:
            digits.sector[row], digits.row[row] = pad_row // chamber.rows[0], pad_row % chamber.rows[0]
            digits.pad[row], digits.time[row], digits.adc[row] = (
                pad - pad_rows.first_pad[pad_row],
                fragment * FRAGMENT + k,
                adc[k],
            )
            digits.particle[row], row = strongest[k] & 0xFFFFFFFF if strongest[k] >= 0 else -1, row + 1


READOUT = Processor(
    "readout",
    [count_fragments, Scan(RowFragments), count_signals, Scan(SignalBuckets), bucket_signals, count_readings, Scan(Readings)]
    + [count_digits, Scan(ReadingDigits), write_digits],
    __doc__,
)
