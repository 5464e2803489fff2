"""Compare a run of the whole barrel with truth: matching, performance, and why a particle was lost."""
