"""Quinlan's family: ID3 (1986), C4.5 (1993) and C5.0, which share their growing and pruning code."""
