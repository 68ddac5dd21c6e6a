"""Networks, box losses and checkpoints. `variants`, `description` and `lookup` need no torch."""
