"""Keep a Kalman filter's state in a table from one kernel to the next, and compare two states."""

from numpy import float32

from reco import kernels as rk
from reco.tracking.kalman import STATE_SIZE


class States(rk.Table):
    state = rk.column(float32, "The Kalman state, in the frame of its pivot: in a TPC, that of a sector.", shape=(STATE_SIZE,))
    covariance = rk.column(float32, "Its covariance.", shape=(5, 5))


def store_state(state: rk.Array[float32], covariance: rk.Array[float32], i: int, states: States) -> None:
    for row in range(STATE_SIZE):
        states.state[i, row] = state[row]
    for row in range(5):
        for column in range(5):
            states.covariance[i, row, column] = covariance[row, column]


def load_state(i: int, states: States, state: rk.Array[float32], covariance: rk.Array[float32]) -> None:
    for row in range(STATE_SIZE):
        state[row] = states.state[i, row]
    for row in range(5):
        for column in range(5):
            covariance[row, column] = states.covariance[i, row, column]


def weighted_square(difference: rk.Array[float32], covariance: rk.Array[float32], count: int = 5) -> float:
    """The chi-square of the first `count` of five differences, by Gaussian elimination.

    Both arrays are overwritten. The remaining differences and their variances become those given the first `count`.
    """
    chi2 = 0.0
    for k in range(count):
        chi2 += rk.square(difference[k]) / abs(covariance[k, k])
        for row in range(k + 1, 5):
            factor = covariance[row, k] / covariance[k, k]
            difference[row] -= factor * difference[k]
            for column in range(k + 1, 5):
                covariance[row, column] -= factor * covariance[k, column]
    return chi2
