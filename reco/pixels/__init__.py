"""From the cells of flat modules to hits: decoding, sorting and clustering, for any detector of pixels or strips."""
