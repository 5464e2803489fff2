"""Compare a run of a TPC with truth: matching, performance, and why a particle was lost."""
