"""Keep a Kalman filter's state in a table from one kernel to the next, and weigh the difference of two states."""

from numpy import float32

from reco import kernels as rk
from reco.engine.table import Table, column
from reco.parallel.maths import square
from reco.tracking.kalman import STATE_SIZE


class States(Table):
    state = column(float32, "The Kalman state, in the frame of its pivot: in a TPC, that of a sector.", shape=(STATE_SIZE,))
    covariance = column(float32, "Its covariance.", shape=(5, 5))


def store_state(state: rk.Array[float32], covariance: rk.Array[float32], i: int, fits: States) -> None:
    for row in range(STATE_SIZE):
        fits.state[i, row] = state[row]
    for row in range(5):
        for other in range(5):
            fits.covariance[i, row, other] = covariance[row, other]


def load_state(i: int, fits: States, state: rk.Array[float32], covariance: rk.Array[float32]) -> None:
    for row in range(STATE_SIZE):
        state[row] = fits.state[i, row]
    for row in range(5):
        for other in range(5):
            covariance[row, other] = fits.covariance[i, row, other]


def weighted_square(gap: rk.Array[float32], covariance: rk.Array[float32], first: int = 5) -> float:
    """The chi-square of the `first` of five differences, by Gauss's elimination. The rest keep what those do not explain."""
    chi2 = 0.0
    for k in range(first):
        chi2 += square(gap[k]) / abs(covariance[k, k])
        for row in range(k + 1, 5):
            factor = covariance[row, k] / covariance[k, k]
            gap[row] -= factor * gap[k]
            for other in range(k + 1, 5):
                covariance[row, other] -= factor * covariance[k, other]
    return chi2
