"""Compare a run of a silicon detector with truth: matching, performance, and why a particle was lost."""
