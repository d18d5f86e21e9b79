"""Slow and plainly right versions of the texture features, from independent libraries."""

import numpy as np
import pywt
import scipy.fft
import scipy.stats


def each_tile(image, tile, measure):
    rows, columns = image.shape[0] // tile, image.shape[1] // tile
    return np.array(
        [
            [measure(image[y * tile :, x * tile :][:tile, :tile]) for x in range(columns)]
            for y in range(rows)
        ]
    )


def glcm(tile, levels=32):
    from skimage.feature import graycomatrix, graycoprops

    grey = (tile.astype(int) * levels // 256).astype(np.uint8)
    matrix = graycomatrix(grey, [1], np.arange(4) * np.pi / 4, levels, symmetric=True, normed=True)
    names = "contrast", "energy", "correlation", "homogeneity"
    return [graycoprops(matrix, name)[0] for name in names]


def moments(tile):
    values = tile.ravel().astype(float)
    if values.var() < 1e-4:
        return [values.mean(), 0, 0, 0, 0]
    shape = scipy.stats.skew(values), scipy.stats.kurtosis(values)
    return [values.mean(), values.var(), *shape, np.abs(values - values.mean()).mean()]


def wavelet(tile):
    levels = pywt.wavedec2(tile.astype(float), "db2", "periodization", level=3)[:0:-1]
    return np.ravel([moments(detail)[1:] for details in levels for detail in details])


def log_gabor_gain(fy, fx, wavelength, degrees):
    turned = np.log((fx + 1j * fy + 1e-12) * wavelength * np.exp(-1j * np.radians(degrees)))
    gaussian = np.exp(-((turned.real / 0.33) ** 2 + (turned.imag / np.radians(17)) ** 2) / 2)
    floor = np.exp(-(2.5**2) / 2)
    return np.clip(gaussian - floor, 0, None) / (1 - floor)


def log_gabor(image, wavelength, degrees):
    """The complex response at every pixel, with the image mirrored past its edges."""
    padded = np.pad(image.astype(float), 100, "symmetric")
    fy, fx = np.meshgrid(*map(scipy.fft.fftfreq, padded.shape), indexing="ij")
    gain = log_gabor_gain(fy, fx, wavelength, degrees)
    return scipy.fft.ifft2(scipy.fft.fft2(padded) * gain)[100:-100, 100:-100]


def band_means(responses):
    """The 16 means of `band_statistics` over one tile's responses, (6, y, x)."""
    isotropic = responses.real.sum(axis=0)
    oriented = np.abs(np.tensordot(np.exp(2j * np.pi * np.arange(6) / 6), responses.real, 1))
    blobs = np.maximum([isotropic - oriented, -isotropic - oriented], 0)
    parts = [*np.abs(responses) ** 2, *np.abs(responses), *blobs, isotropic**2, isotropic**3]
    return np.mean(parts, axis=(1, 2))


def rings(tile):
    from scipy.signal.windows import hann

    size = len(tile)
    window = np.outer(*[hann(size + 2)[1:-1]] * 2)
    power = np.abs(scipy.fft.fft2((tile - tile.mean()) * window)) ** 2 / np.sum(window**2)
    radius = np.hypot(*np.meshgrid(*[scipy.fft.fftfreq(size)] * 2))
    width = max(1 / 48, 1 / size)
    weights = (np.clip(1 - abs(radius - k / 48) / width, 0, 1) * (radius > 0) for k in range(1, 25))
    return [np.log10(np.average(power, weights=weight) + 1e-3) for weight in weights]


def spanning_tree(points, min_samples):
    """Prim's tree under mutual reachability: the two ends of each edge, and its length."""
    from scipy.spatial.distance import cdist

    distances = cdist(points, points)
    cores = np.sort(distances, axis=1)[:, min_samples - 1]
    reach = np.maximum(distances, np.maximum.outer(cores, cores))
    inside, source, edges = np.arange(len(points)) == 0, np.zeros(len(points), int), []
    for _ in range(len(points) - 1):
        lengths = np.where(inside, np.inf, reach[source, np.arange(len(points))])
        new = lengths.argmin()
        edges.append((source[new], new, lengths[new]))
        inside[new] = True
        source[reach[new] < lengths] = new
    return tuple(map(np.array, zip(*edges, strict=True)))
