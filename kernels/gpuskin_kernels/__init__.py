"""Numba kernels as twins.

`cpu` and `cuda` hold functions of the same names and signatures. Each fills the C-contiguous
``out`` that its caller allocated. Those in `portable` are written once for both. The rest
have a body for each device, where the best ones differ.
"""
