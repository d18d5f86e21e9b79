"""CPU kernels written on explicit vectors, for work that a GPU gives to cuFFT and cuBLAS.

A compiler cannot vectorise one FFT or one tile's wavelet transform well. These kernels do 16
independent ones at a time instead, one in each lane of a vector.
"""
