"""A cluster in 12 bytes, as ALICE packs it, with its sector and row beside."""

from typing import Any

from numpy import uint8, uint16, uint32

from reco.engine.table import Table, column

POSITION_STEPS, WIDTH_STEPS = 64, 32  # for each pad or time bin
TIME_BITS = 24
TIME_MASK = 2**TIME_BITS - 1
SPLIT_IN_PAD, SPLIT_IN_TIME, EDGE, SINGLE = 1, 2, 4, 8


class PackedCluster(Table):
    sector = column(uint8, "The sector, first those at positive z.")
    row = column(uint8, "The row in that sector.")
    time_and_flags = column(uint32, "24 bits of time in 1/64 bin; above them 1: split in pad, 2: in time, 4: edge, 8: single.")
    packed_pad = column(uint16, "The centre of charge.", "1/64 pad")
    sigma_pad = column(uint8, "The width.", "1/32 pad")
    sigma_time = column(uint8, "The width.", "1/32 time bin")
    q_max = column(uint16, "The peak's charge.", "ADC")
    q_tot = column(uint16, "The whole charge.", "ADC")


class LooseClusters(PackedCluster, cleared=False):
    """Packed clusters, in the order in which they were made."""


class Clusters(PackedCluster, rows=LooseClusters, cleared=False):
    """Packed clusters, by sector, row and time. As an Awkward array they also have `pad`, `time` and `flags`."""

    @classmethod
    def view(cls, records: Any) -> Any:
        records["pad"], records["flags"] = records.packed_pad / POSITION_STEPS, records.time_and_flags >> TIME_BITS
        records["time"] = records.time_and_flags % 2**TIME_BITS / POSITION_STEPS
        return records


def copy_cluster(source: PackedCluster, i: int, target: PackedCluster, k: int) -> None:
    target.sector[k], target.row[k] = source.sector[i], source.row[i]
    target.time_and_flags[k], target.packed_pad[k] = source.time_and_flags[i], source.packed_pad[i]
    target.sigma_pad[k], target.sigma_time[k] = source.sigma_pad[i], source.sigma_time[i]
    target.q_max[k], target.q_tot[k] = source.q_max[i], source.q_tot[i]
