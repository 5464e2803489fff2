"""Solutions to lesson 5, Fitting."""

from reco import kernels as rk
from reco.course.tables import Estimates, Lines, Measurements, Momenta, Predictions
from reco.tables import BinnedHits, Doublets, Triplets


@rk.kernel(over=Triplets)
def circle_pt(i: int, triplets: Triplets, pairs: Doublets, hits: BinnedHits, momenta: rk.Out[Momenta]) -> None:
    a = pairs.inner[triplets.first[i]]
    b = pairs.outer[triplets.first[i]]
    c = pairs.outer[triplets.second[i]]
    x1, y1 = hits.x[b] - hits.x[a], hits.y[b] - hits.y[a]
    x2, y2 = hits.x[c] - hits.x[a], hits.y[c] - hits.y[a]
    product_of_sides = rk.hypot(x1, y1) * rk.hypot(x2, y2) * rk.hypot(x2 - x1, y2 - y1)
    radius = product_of_sides / (2.0 * abs(x1 * y2 - y1 * x2))
    momenta.pt[i] = min(0.0003 * hits.field[b] * radius, 10.0)


@rk.kernel(over=Measurements)
def filter_constant(i: int, measured: Measurements, estimates: rk.Out[Estimates]) -> None:
    value = measured.value[i, 0]
    variance = measured.variance[i, 0]
    for k in range(1, 5):
        gain = variance / (variance + measured.variance[i, k])
        value += gain * (measured.value[i, k] - value)
        variance = (1.0 - gain) * variance
    estimates.value[i] = value
    estimates.variance[i] = variance


@rk.kernel(over=Lines)
def predict_line(i: int, lines: Lines, predicted: rk.Out[Predictions]) -> None:
    d = lines.distance[i]
    var_slope = lines.var_slope[i] + lines.kink[i]
    predicted.var_y[i] = lines.var_y[i] + 2.0 * d * lines.cov[i] + d * d * var_slope
    predicted.cov[i] = lines.cov[i] + d * var_slope
    predicted.var_slope[i] = var_slope
