"""Searches and trees for HDBSCAN. They have no CUDA twins, since on a GPU cuML does this work."""
