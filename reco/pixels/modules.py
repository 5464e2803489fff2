"""The flat modules that a pixel or strip detector is made of."""

from numpy import float32, int32

from reco import kernels as rk

U, V, W = range(3)  # a module's axes: two in its plane, and one across it


class Modules(rk.Table):
    """Each module's place, size and surroundings."""

    centre = rk.column(float32, "Its middle.", "mm", shape=(3,))
    axes = rk.column(float32, "The unit vectors u and v in its plane, and w across it.", shape=(3, 3))
    half_size = rk.column(float32, "From its middle to the first channel's edge, along u and v.", "mm", shape=(2,))
    pitch = rk.column(float32, "A cell's size along u and v.", "mm", shape=(2,))
    thickness = rk.column(float32, "The sensor's thickness, as the detector's description gives it.", "mm")
    material = rk.column(float32, "What a track crosses here at right angles.", "radiation lengths")
    support = rk.column(float32, "What it crosses after its last module in this layer.", "radiation lengths")
    bending = rk.column(float32, "The uniform field that would bend a track from the origin as it bends here.", "T")
    layer = rk.column(int32, "Its tracking layer, or -1.")
