from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from gpuskin.mosaic import Scan, stitch
from gpuskin.mosaic.cube import level_offset
from tests.support.mosaics import as_bytes, cut_tiles, scan_cells

SLIDE = 14, 37


@pytest.fixture(scope="module")
def level():
    """Return a function that stitches a level with its own cells, over any broad structure."""
    rng = np.random.default_rng(0)
    tiles = cut_tiles(scan_cells((2, 2)), (420, 420), overlap=0, jitter=0)[0]
    blank = stitch(tiles, Scan((2, 2), "rows", "top-left", 0), level=False)
    broad = ndimage.gaussian_filter(rng.standard_normal((900, 900)), 9)

    def level(slide, strength):
        cells = ndimage.gaussian_filter(rng.standard_normal((840, 840)), 1)
        shared = broad[slide[0] :, slide[1] :][:840, :840] / broad.std()
        return replace(blank, image=as_bytes(120 + 25 * cells / cells.std() + strength * shared))

    return level


def test_levels_that_share_only_broad_structure_are_registered(level):
    found = level_offset(level((0, 0), 15), level(SLIDE, 15))
    assert found.registered
    assert found.offset == pytest.approx(SLIDE, abs=2)


def test_levels_that_share_nothing_are_left_to_the_stage(level):
    found = level_offset(level((0, 0), 0), level(SLIDE, 0))
    assert (found.registered, found.offset.tolist()) == (False, [0, 0])


def test_the_gpu_finds_the_same_offset(cupy, level):
    found = level_offset(level((0, 0), 15), level(SLIDE, 15), "gpu")
    assert found.offset == pytest.approx(SLIDE, abs=2)
