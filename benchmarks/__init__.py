"""Plaintree beside its peers. Speeds are ratios within one run."""
