"""Tables, kernels, plans, runs, streams and checkpoints. The engine knows no physics."""
