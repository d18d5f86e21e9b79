"""Making tiles whose truth is known, and scoring mosaics against it."""

import csv
import functools

import numpy as np
from scipy import ndimage

from gpuskin.simulate.mosaic import DERMIS


@functools.cache
def scene(height=900, width=1100, blur=1.5):
    """Return a random scene that does not repeat, with grey levels of about 100 ± 25."""
    noise = np.random.default_rng(0).standard_normal((2, height, width))
    fine, broad = ndimage.gaussian_filter(noise[0], blur), ndimage.gaussian_filter(noise[1], 6)
    return 100 + 20 * fine / fine.std() + 12 * broad / broad.std()


def scan_cells(grid, order="rows", start="top-left"):
    """List the cells in the order in which a stage visits them."""
    rows, columns = (list(range(count)) for count in grid)
    rows = rows[::-1] if "bottom" in start else rows
    columns = columns[::-1] if "right" in start else columns
    lines = [[(row, column) for column in columns] for row in rows]
    if "columns" in order:
        lines = [list(line) for line in zip(*lines, strict=True)]
    turned = [line[::-1] if "snake" in order and n % 2 else line for n, line in enumerate(lines)]
    return np.concatenate(turned)


def cut_tiles(cells, shape=(140, 180), overlap=0.2, jitter=2, drift=0.0, image=None, noise=2):
    """Return `uint8` tiles of a scene, and their whole-pixel corners."""
    rng, image = np.random.default_rng(1), scene() if image is None else image
    corners = cells @ [[1 - overlap, drift], [drift, 1 - overlap]] * shape
    corners = np.rint(corners).astype(int) + rng.integers(-jitter, jitter + 1, corners.shape)
    corners -= corners.min(axis=0)
    tiles = np.stack([image[y : y + shape[0], x : x + shape[1]] for y, x in corners])
    return as_bytes(tiles + rng.normal(0, noise, tiles.shape)), corners


def as_bytes(values):
    return np.clip(np.rint(values), 0, 255).astype(np.uint8)


def read_positions(out):
    with (out / "positions.csv").open(encoding="utf-8") as file:
        return np.array([(row["y"], row["x"]) for row in csv.DictReader(file)], float)


def worst_error(positions, truth, left_out=()):
    """Return the furthest that a tile is from its place, less the offset that all share."""
    errors = np.delete(positions - truth, list(left_out), axis=0)
    return np.hypot(*(errors - errors.mean(axis=0)).T).max()


def six_tiles_error(positions):
    """Return the worst step's distance from what feature matching finds in the six real tiles."""
    columns = positions.reshape(2, 3, 2)
    down, right = np.diff(columns, axis=1) - (395.8, -4.8), np.diff(columns, axis=0) - (2.8, 379.8)
    return max(np.linalg.norm(steps, axis=-1).max() for steps in (down, right))


def dermis_shares(scan, texture):
    """Return the share of each cell of a `TextureMap` that truly is dermis."""
    side = round(texture.cell * scan.pixel_size)
    rows, columns = texture.clusters.shape
    dermis = np.pad(scan.layers == DERMIS, (0, 2 * side), "edge")[: rows * side, : columns * side]
    return dermis.reshape(rows, side, columns, side).mean(axis=(1, 3))


def majority_accuracy(labels, truth, scored=...):
    """Give each cluster its majority's class, and return the share of `scored` that is right."""
    majority = np.bincount(labels, truth) > np.bincount(labels) / 2
    return (majority[labels] == truth)[scored].mean()
