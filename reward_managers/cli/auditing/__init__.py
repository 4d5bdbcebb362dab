"""Finds the faults of a reward, and the hacks that pay under it."""
