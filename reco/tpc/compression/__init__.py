"""Store a TPC's clusters as residuals to their tracks, entropy-code them, and decode them on any place."""
