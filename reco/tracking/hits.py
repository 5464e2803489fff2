"""The tables that fitting and association share, whatever the detector."""

from numpy import float32, int32

from reco import kernels as rk

XX, XY, XZ, YY, YZ, ZZ = range(6)  # the entries of a hit's covariance


class Hits(rk.Table, cleared=False):
    """Measured points, with what a track meets there."""

    x = rk.column(float32, "The position.", "mm")
    y = rk.column(float32, "The position.", "mm")
    z = rk.column(float32, "The position along the beam.", "mm")
    covariance = rk.column(float32, "Of the position: xx, xy, xz, yy, yz, zz.", "mm²", shape=(6,))
    normal = rk.column(float32, "The unit vector across the sensor.", shape=(3,))
    material = rk.column(float32, "What a track crosses here at right angles.", "radiation lengths")
    support = rk.column(float32, "What it crosses after its last hit in this layer.", "radiation lengths")
    field = rk.column(float32, "The field along z.", "T")
    layer = rk.column(int32, "The tracking layer, or -1.")


class Taken(rk.Table, rows=Hits):
    """The hits that earlier passes have given to tracks. Each track is a linked list."""

    first = rk.column(int32, "The first hit of this hit's track, or -1 if it is free.", initial=-1)
    next = rk.column(int32, "The track's next hit, or -1.", initial=-1)


class CandidateNumbers(rk.Ranges):
    """Counts 1 for each seed that becomes a candidate. After the scan, its start is that candidate's row."""


class CandidateRoom(rk.Ranges, rows=rk.Total(CandidateNumbers)):
    """The rows that are set aside for each candidate's hits."""


class CandidateHits(rk.Table, rows=rk.Total(CandidateRoom)):
    """The candidates' hits, each candidate's from the inside out. Rows that were set aside and not needed hold -1."""

    hit = rk.column(int32, "A row of the hits.", initial=-1)
    layer = rk.column(int32, "That hit's layer.", initial=-1)


class Candidates(rk.Table, cleared=False):
    """Possible tracks. Several may hold the same hit."""

    first_hit = rk.column(int32, "Its first row in the candidates' hits.")
    n_hits = rk.column(int32, "How many hits it has.")
    score = rk.column(float32, "How much likelier it is a track than chance, as a logarithm.")
    q_over_pt = rk.column(float32, "A first estimate.", "1/GeV")
    hits = rk.ListOf(CandidateHits.hit, first_hit, n_hits)
