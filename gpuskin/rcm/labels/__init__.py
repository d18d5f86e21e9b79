"""Labelled junctions: reading them as truth, scoring against them, and training on them."""
