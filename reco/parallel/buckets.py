"""Sort rows into buckets in three steps: count with atomics, scan the counts, and let each row take a place.

A row learns its place either while it is counted, and keeps a ticket, or while it is filled in, from a cursor.
Either way a bucket's rows come in order of arrival, so whatever reads them sorts them or does not mind their order.
"""

from numpy import int32

from reco.engine.table import Table, column


class Cursors(Table):
    filled = column(int32, "How many rows have taken their place here.")


class Tickets(Table):
    bucket = column(int32, "Its bucket, or -1 if it has none.", initial=-1)
    ticket = column(int32, "How many came to that bucket before it.")
