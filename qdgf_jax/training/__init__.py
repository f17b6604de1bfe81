"""The training loop, objectives, optimiser, sharding and checkpoints."""
