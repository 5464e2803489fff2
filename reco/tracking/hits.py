"""The tables that fitting and association share, whatever the detector."""

from numpy import float32, int32

from reco.engine.table import ListOf, Ranges, Table, Total, column

XX, XY, XZ, YY, YZ, ZZ = range(6)  # the entries of a hit's covariance


class Hits(Table, cleared=False):
    """Measured points, with what a track meets there."""

    x = column(float32, "The position.", "mm")
    y = column(float32, "The position.", "mm")
    z = column(float32, "The position along the beam.", "mm")
    covariance = column(float32, "Of the position: xx, xy, xz, yy, yz, zz.", "mm²", shape=(6,))
    normal = column(float32, "The unit vector across the sensor.", shape=(3,))
    material = column(float32, "What a track crosses here at right angles.", "radiation lengths")
    support = column(float32, "What it crosses after its last hit in this layer.", "radiation lengths")
    field = column(float32, "The field along z.", "T")
    layer = column(int32, "The tracking layer, or -1.")


class Taken(Table, rows=Hits):
    """The hits that earlier passes have given to tracks. Each track is a linked list."""

    first = column(int32, "The first hit of this hit's track, or -1 if it is free.", initial=-1)
    next = column(int32, "The track's next hit, or -1.", initial=-1)


class CandidateNumbers(Ranges):
    """Counts 1 for each seed that becomes a candidate. After the scan, its start is that candidate's row."""


class CandidateRoom(Ranges, rows=Total(CandidateNumbers)):
    """The rows that are set aside for each candidate's hits."""


class CandidateHits(Table, rows=Total(CandidateRoom)):
    """The candidates' hits, each candidate's from the inside out. Rows that were set aside and not needed hold -1."""

    hit = column(int32, "A row of the hits.", initial=-1)
    layer = column(int32, "That hit's layer.", initial=-1)


class Candidates(Table, cleared=False):
    """Possible tracks. Several may hold the same hit."""

    first_hit = column(int32, "Its first row in the candidates' hits.")
    n_hits = column(int32, "How many hits it has.")
    score = column(float32, "How much likelier it is a track than chance, as a logarithm.")
    q_over_pt = column(float32, "A first estimate.", "1/GeV")
    hits = ListOf(CandidateHits.hit, first_hit, n_hits)
