"""Numba kernels as twins.

`cpu` and `cuda` hold functions of the same names and signatures. Each fills the C-contiguous
``out`` that its caller allocated, and works on a batch along the first axis. Those in `portable`
are written once for both; the rest have a body for each device, where the best ones differ.
"""
