"""Each kernel on awkward inputs, beside its oracle. Run as a script, it checks the CUDA twins."""

import numpy as np
from scipy import ndimage, stats

from gpuskin_kernels.constants import LOGARITHM, ROOT, UNCHANGED
from tests.support import oracles


def noise(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("f4")


def waves(*shape):
    return noise(*shape, 2).view("c8")[..., 0]


def ragged_images(tile):
    """Two images of 1×2 tiles and a remainder: noisy, flat, saturated and nearly flat."""
    images = np.random.default_rng(0).integers(0, 256, (2, tile + 2, 2 * tile + 3), np.uint8)
    images[0, :, tile:] = 77
    images[1] = 255
    images[1, 2, tile + 3] = 240
    return images


def glcm_cases():
    for tile, levels in ((7, 64), (5, 6)):
        images = ragged_images(tile)
        expected = [
            oracles.each_tile(i, tile, lambda t, n=levels: oracles.glcm(t, n)) for i in images
        ]
        yield (images, tile, levels), expected


def tile_moments_cases():
    for images in (ragged_images(7), ragged_images(7) * np.float32(0.37) - 20):
        yield (images, 7), [oracles.each_tile(image, 7, oracles.moments) for image in images]


def band_statistics_cases():
    responses = np.random.default_rng(1).normal(size=(2, 6, 10, 26)).astype("f4").view("c8")
    tiles = responses[:, :, 2:8, 2:11].reshape(2, 6, 2, 3, 3, 3).transpose(0, 2, 4, 1, 3, 5)
    expected = [oracles.band_means(tile) for tile in tiles.reshape(-1, 6, 3, 3)]
    yield (responses, 3, 2), np.reshape(expected, (2, 2, 3, 16))


def label_layers_cases():
    top, upper, lower = np.float32([[0, 2, np.inf], [1, 3, np.nan], [3, 3, np.nan]])[:, None]
    columns = np.uint8([[1, 2, 2, 3], [0, 0, 1, 3], [0, 0, 0, 0]])
    yield (top, upper, lower, np.float32([0, 1, 2, 3])), columns.T[:, None]


def resample_cases():
    images = ragged_images(7)
    origins = np.float32([[-2.25, 1.5], [3, -20]])
    moved = [
        ndimage.shift(image.astype(float), -origin, order=1, mode="reflect")[:4, :6]
        for image, origin in zip(images, origins, strict=True)
    ]
    yield (images, origins, 1.0), moved
    whole = np.float32([[-3, -2], [1, 4]])
    padded = np.pad(images, ((0, 0), (9, 9), (9, 9)), "symmetric")
    crops = np.array([padded[0, 6:16, 7:27], padded[1, 10:20, 13:33]])
    yield (images.astype("f4"), whole, 1.0), crops
    yield (images, whole, 2.0), crops.reshape(2, 5, 2, 10, 2).mean(axis=(2, 4))
    # Squares of 2.5 px are blocks of 5×5 in an image of twice the size.
    doubled = images.repeat(2, 1).repeat(2, 2)[:, :15, :30]
    yield (images, 0 * origins, 2.5), doubled.reshape(2, 3, 5, 6, 5).mean(axis=(2, 4))


def nearest_centre_cases():
    points = np.random.default_rng(2).normal(size=(261, 3)).astype("f4")
    centres = points[[5, 9, 5, 260]]
    squares = ((points[:, None] - centres) ** 2).sum(axis=2)
    yield (points, centres), np.column_stack([squares.argmin(axis=1), squares.min(axis=1)])


def band_pass_cases():
    images = ragged_images(9).astype("f4") / 256
    inner, outer = (ndimage.uniform_filter(images, (1, side, side), float) for side in (3, 9))
    yield (images,), 81 * (inner - outer)[:, 4:-4, 4:-4]


def clip_and_smooth_cases():
    images = np.random.default_rng(3).normal(size=(3, 9, 12)).astype("f4")
    window, images, limits = np.abs(images[0]), images[1:], np.float32([0.5, 9])
    clipped = np.clip(images, -limits[:, None, None], limits[:, None, None]) * window
    smooth = ndimage.gaussian_filter(clipped, 1.2, mode="constant", radius=3, axes=(1, 2))
    for stride in (1, 2):
        yield (images, limits, window, stride), smooth[:, ::stride, ::stride]


def quantise_cases():
    values = np.float32([0, 0.29, 0.3, 0.99, 1, 1.2, 1.7, 2.5, 40])
    codes, edges = np.uint8([0, 1, 1, 2]), np.float32([0.3, 1.1, 1.1, 1.6])
    yield (values, 2.0, codes, edges), np.digitize(values, edges[[0, 1, 3]]).astype("u1")


def fold_spectra_cases():
    spectra, gains = waves(2, 7), waves(1, 3)[0]
    expected = np.full((2, 5), np.nan, "c8")
    expected[:, [4, 0, 2]] = np.column_stack([spectra[:, [6, 1]], spectra[:, 1].conj()]) * gains
    yield (spectra, np.int32([6, 1, -1]), np.uint32([4, 0, 2]), gains), expected


def band_summaries_cases():
    means = np.abs(noise(11, 16))
    means[0], means[1, 1:6], means[1, 0] = 0, 0, 1e4
    energies, (bright, dark, square, cube) = means[:, :6].astype(float), means[:, 12:].T
    floored = energies.mean(axis=1) + 1e-5
    summaries = [
        energies.mean(axis=1),
        np.log(floored) - np.log(energies + 1e-5).mean(axis=1),
        np.abs(energies @ np.exp(2j * np.pi * np.arange(6) / 6)) / 6 / floored,
        bright / np.sqrt(floored),
        dark / np.sqrt(floored),
        cube / (square + 1e-3) ** 1.5,
    ]
    yield (means,), np.column_stack([means[:, :12], *summaries])


def copy_columns_cases():
    values, expected = noise(9, 4), np.full((9, 3), np.nan)
    expected[:, [2, 0]] = values[:, [1, 3]]
    yield (values, np.uint32([1, 3]), np.uint32([2, 0])), expected


def mean_magnitudes_cases():
    images = noise(2, 5, 131)
    yield (images, 2, 1.5), 1.5 * np.abs(images[:, ::2]).mean(axis=(1, 2))


def edge_weights_cases():
    images = noise(2, 5, 12) + 4
    images[1, :3] = 0
    pairs = (images[:, 2:, 1:-1], images[:, :-2, 1:-1]), (images[:, 1:-1, 2:], images[:, 1:-1, :-2])
    contrast = np.hypot(*((a - b) / (a + b + 1e-20) for a, b in pairs))
    yield (images, 0.2, 0.5, 0.4), np.interp(contrast, (0.2, 0.38), (1, 0.4))


def remove_strong_stripes_cases():
    images = noise(2, 9, 131)
    images[1] += 3 * noise(131)
    yield (images, 0.5), images.mean(axis=1)


def weigh_and_centre_cases():
    (images, weights), down, across = noise(2, 2, 3, 131), noise(3) / 3, noise(131) / 100
    plain = images - images.sum(axis=1, keepdims=True) * down[:, None]
    product = (plain - plain.sum(axis=2, keepdims=True) * across) * weights
    expected = np.full((2, 4, 133), np.nan)
    level = np.outer(down, across)
    expected[:, :3, :131] = product - product.sum(axis=(1, 2), keepdims=True) * level
    yield (images, weights, down, across), expected


def unit_spectra_cases():
    spectra, gains, multiplicity = waves(3, 4, 131), noise(4, 131), np.abs(noise(131))
    spectra[1] = 0
    energy = (np.abs(spectra * gains) ** 2 * multiplicity).sum(axis=(1, 2), keepdims=True)
    yield (spectra, gains, multiplicity), spectra * gains / np.sqrt(energy + 1e-20)


def highest_samples_cases():
    surfaces, weights = noise(3, 4, 131), np.abs(noise(4, 131))
    surfaces[1] = 0
    places = np.unravel_index((surfaces * weights).reshape(3, -1).argmax(axis=1), (4, 131))
    yield (surfaces, weights), np.column_stack([*places, (surfaces**2).sum(axis=(1, 2))])


def waves_near_cases():
    samples, numbers, weights = np.float32([[9, 0, 9], [9, 4, 9]]), np.arange(-3, 4), noise(7)
    roots = np.exp(2j * np.pi * np.arange(14) / 14).astype("c8")
    pixels = 2 * samples[:, 1, None, None] + np.arange(-2, 3)[:, None]
    expected = np.exp(2j * np.pi * pixels * numbers / 14) * weights
    yield (samples, 1, 2, numbers, roots, weights), expected


def summits_cases():
    """Quadrics, whose tops are known, around the samples (0, 1) and (5, 2) of 6×8."""
    samples, tops = np.float32([[0, 1, 16], [5, 2, 4]]), np.array([[-0.8, 0.3], [0.2, 0.6]])
    overlap, evidence = 1 + np.abs(noise(12, 16)) / 100, np.abs(noise(6, 8))
    patches, expected = [], []
    for (y, x, squares), top in zip(samples.astype(int), tops, strict=True):
        dy, dx = np.mgrid[-2:3, -2:3] - top[:, None, None]
        shared = np.roll(overlap, (2 - 2 * y, 2 - 2 * x), (0, 1))[:5, :5]
        patches.append((0.9 - 0.2 * dy**2 - 0.1 * dx**2 + 0.05 * dy * dx) * shared + 1j)
        shift = 3 * (top + np.array([2 * y - 12 * (y > 2), 2 * x]))
        expected.append(
            [*shift, 0.9, patches[-1].real.max() * evidence[y, x] / (squares / 4) ** 0.5]
        )
    yield (np.array(patches, "c8"), samples, 2, overlap, evidence, 4.0, 3.0), expected


def box_means_cases():
    for images, down, across in ((noise(2, 4, 13), 1, 2), (noise(1, 3, 5), 4, 4)):
        widths = 1, 2 * down + 1, 2 * across + 1
        yield (images, down, across), ndimage.uniform_filter(images, widths)


def standardise_strips_cases():
    strips, expected = noise(2, 3, 131) + 5, np.full((2, 2, 4, 133), np.nan)
    values = strips - strips.mean(axis=2, keepdims=True, dtype=float)
    values -= values.mean(axis=1, keepdims=True)
    values = np.clip(values / np.abs(values).mean(axis=(1, 2), keepdims=True), -2, 2)
    values /= np.sqrt((values**2).mean(axis=(1, 2), keepdims=True))
    expected[:, 0, :3, :131], expected[:, 1, :3, :131] = values, values**2
    yield (strips, 2.0), expected


def best_overlaps_cases():
    """A parabola at an overlap of 4.2 and an offset of -1.3; the second pair has a rival too."""
    overlap, offset = np.ogrid[1:10, -8:9]
    area = overlap * (40 - np.abs(offset))
    peak = np.maximum(0.9 - 0.2 * (overlap - 4.2) ** 2 - 0.2 * (offset + 1.3) ** 2, 0)
    sums, expected = np.zeros((2, 2, 18, 50), "f4"), []
    for pair, rival in enumerate((0, 0.4)):
        products = (peak + rival * (overlap == 8) * (offset == 7)) * area
        sums[pair][:, 9 - overlap, offset] = products, area
        evidence = products / np.sqrt(1.01 * area)
        evidence /= np.sqrt(np.mean(evidence**2))
        expected.append([4.2, -1.3, peak.max(), evidence[3, 7] * 3 / max(evidence[7, 15], 3)])
    yield (sums, 40, 2, 3.0, np.empty((2, 9, 17), "f4")), expected
    # With room for no overlap past 4 rows, that peak lies at the edge.
    _, sideways, score, _ = expected[0]
    at_edge = np.ascontiguousarray(sums[:1, :, 5:])
    yield (at_edge, 40, 2, 3.0, np.empty((1, 4, 17), "f4")), [[4.5, sideways, score, 0]]


def paint_rows_cases():
    pixels, weights, gains = ragged_images(7)[0, :3], np.abs(noise(3, 17)), noise(3, 17)
    between = np.array([gains[0], 0.75 * gains[1] + 0.25 * gains[2], gains[2]])
    added = np.stack([pixels * between * weights, weights], axis=1)
    for left in (-9, 4):
        expected = 1 + np.pad(added, ((0, 0), (0, 0), (20, 20)))[..., 20 - left : 32 - left]
        yield (pixels, weights, np.float32([0, 1.25, 2]), gains, left), expected


def finish_rows_cases():
    sums = np.abs(noise(3, 2, 14)) * np.float32([[90], [1]])
    sums[1, :, 4] = 0
    means = sums[:, 0, :12] / np.maximum(sums[:, 1, :12], 1e-9)
    yield (sums, 0.5, 200.0), np.minimum(means + 0.5, 200)


def clip_and_window_cases():
    images, window, expected = noise(2, 3, 11), noise(3, 11), np.full((2, 4, 12), np.nan)
    expected[:, :3, :11] = np.clip(images, [[[-0.5]], [[-9]]], [[[0.5]], [[9]]]) * window
    yield (images, np.float32([0.5, 9]), window), expected


def climb_peaks_cases():
    """Pure shifts, whose peak is the sum of the amplitudes and has no error."""
    down, across = 2 * np.pi * np.fft.fftfreq(9), 2 * np.pi * np.fft.rfftfreq(21)
    amplitudes, shifts = (
        np.exp(-(down[:, None] ** 2 + across**2) / 2) / 20,
        [(1.15, -2.1), (-0.2, 0)],
    )
    cross = np.array(
        [amplitudes * np.exp(-1j * (y * down[:, None] + x * across)) for y, x in shifts]
    )
    height, surfaces = amplitudes.sum(), np.fft.irfft2(cross, (9, 21)).astype("f4")
    expected = [
        [*shift, height, height / np.sqrt((amplitudes**2).sum() / 2), 0] for shift in shifts
    ]
    tables = down.astype("f4"), across.astype("f4"), 0.0, np.empty((2, 2, 11), "f4")
    yield (cross.astype("c8"), surfaces, 3, *tables), expected


def normalise_features_cases():
    values = noise(259, 4) + np.float32([9, 0, 0, 0])
    expected = np.sqrt(values[:, 3].clip(0)), np.log(values[:, 0] + 0.5), values[:, 2]
    yield (values, np.array([3, 0, 2]), np.array([ROOT, LOGARITHM, UNCHANGED]), 0.5), expected


def layer_residuals_cases():
    (sequences, trends), shares = noise(2, 2, 4, 131).cumsum(axis=2), noise(4, 131) / 9
    paired, expected = noise(3, 131) > -1, np.zeros((2, 3, 131))
    for values, residuals in zip(sequences - trends * shares, expected, strict=True):
        above, below = (
            part[paired] - values[1:][paired].mean() for part in (values[:-1], values[1:])
        )
        residuals[paired] = stats.zscore(below - above * (above @ below) / (above @ above))
    arguments = sequences, trends, shares, paired.astype("f4"), float(paired.sum()), 1.5
    yield arguments, expected.clip(-1.5, 1.5)


def falls_across_cases():
    means, weights = noise(2, 3, 11), np.abs(noise(2, 3, 11)) + 0.5
    yield (means * weights, weights), [means[0] - means[1], stats.hmean(weights)]


def interpolate_columns_cases():
    values, positions = noise(4, 11), 3 * noise(5, 11) + 1
    columns = [
        np.interp(at, range(4), column) for at, column in zip(positions.T, values.T, strict=True)
    ]
    yield (
        (np.stack([values, -values]), positions),
        np.multiply.outer([1, -1], np.transpose(columns)),
    )


def follow_surface_cases():
    cuts, above = np.abs(noise(2, 7, 75)), np.zeros((2, 75), "i4")
    above[0, 5:41], above[1, :3], shares = 2, (1, 0, 1), noise(2, 75) % 1
    # The last run starts in column 42, and so leaves only the last column of the padding.
    cuts[0, 2, 9], shares[:, 42:], above[:, 42] = 0, -1, 1
    slices = above[:, None] + np.array([0, 3])[:, None]
    upper, lower = (np.take_along_axis(cuts, slices + below, 1) for below in (0, 1))
    known = (upper * lower > 0) & (shares[:, None] >= 0)
    expected = (upper + shares[:, None] * (lower - upper)) * known
    expected[..., -1] = np.nan
    yield (cuts, above, shares, 3, 0.0), expected


def below_highest_cases():
    values = noise(4, 11)
    yield (values, -1.5), np.maximum(values - values.max(axis=0), -1.5)


def zero_where_faint_cases():
    yield (np.float32([0, 9, -11, np.nan]).reshape(4, 1, 1), 0.1), [1.0, 1, 0, 0]


# Kernels that read `out` too, which then starts as 1.
UPDATING = {"paint_rows", "zero_where_faint"}


def check(kernels, name, put=np.asarray, get=np.asarray):
    """An `out` starts as NaN, which is expected wherever a kernel leaves it."""
    for arguments, expected in globals()[f"{name}_cases"]():
        expected = np.asarray(expected)
        dtype = {"f": "f4", "c": "c8"}.get(expected.dtype.kind, expected.dtype)
        start = np.nan if expected.dtype.kind in "fc" and name not in UPDATING else 1
        out = put(np.full(expected.shape, start, dtype))
        arguments = (put(value) if isinstance(value, np.ndarray) else value for value in arguments)
        getattr(kernels, name)(*arguments, out)
        np.testing.assert_allclose(get(out), expected, rtol=2e-5, atol=2e-5, err_msg=name)


if __name__ == "__main__":
    import gpuskin_kernels.cuda

    for kernel in gpuskin_kernels.cuda.__all__:
        check(gpuskin_kernels.cuda, kernel)
        print(kernel)
