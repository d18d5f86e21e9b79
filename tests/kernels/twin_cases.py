"""Each kernel on awkward inputs, beside its oracle. Run as a script, it checks the CUDA twins."""

import numpy as np
from scipy import ndimage

from tests.support import oracles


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


def check(kernels, name, put=np.asarray, get=np.asarray):
    for arguments, expected in globals()[f"{name}_cases"]():
        out = put(np.full(np.shape(expected), np.nan, np.float32))
        arguments = (put(value) if isinstance(value, np.ndarray) else value for value in arguments)
        getattr(kernels, name)(*arguments, out)
        np.testing.assert_allclose(get(out), expected, rtol=2e-5, atol=2e-5, err_msg=name)


if __name__ == "__main__":
    import gpuskin_kernels.cuda

    for kernel in gpuskin_kernels.cuda.__all__:
        check(gpuskin_kernels.cuda, kernel)
        print(kernel)
