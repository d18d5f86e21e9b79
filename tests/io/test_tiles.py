import numpy as np
import pytest
from PIL import Image

from gpuskin.errors import InputError
from gpuskin.io.mosaic_tiles import number_tiles, read_tiles
from gpuskin.io.notes import noting

GRID = list(np.ndindex(5, 5))
ROUND = [(i, j) for i, j in GRID if abs(i - 2) + abs(j - 2) < 3]
NAMES = {
    "indices": lambda i, j: f"r{i + 1}_c{j + 1}",
    "bare indices": lambda i, j: f"tile-{i}-{j}",
    "signed": lambda i, j: f"y{130 * i - 260}_x{130 * j - 260}",
    "millimetres": lambda i, j: (
        f"Y{0.45 * i - 0.9 + 0.002 * j:.3f} X{0.45 * j - 0.9 - 0.001 * i:.3f}"
    ),
}


@pytest.mark.parametrize("cells", [GRID, ROUND])
@pytest.mark.parametrize("form", NAMES)
def test_two_numbers_in_the_names_give_each_tiles_cell(tmp_path, form, cells):
    for cell in cells:
        (tmp_path / f"{NAMES[form](*cell)}.png").touch()
    found = number_tiles(tmp_path)
    assert [divmod(number, found.line) for number in found.numbers] == cells
    assert [file.stem for file in found.files] == [NAMES[form](*cell) for cell in cells]


def test_times_give_the_order_and_no_grid(tmp_path):
    names = [f"10-{14 + s // 60}-{s % 60:02}" for s in range(30, 150, 10)]
    for name in names:
        (tmp_path / f"{name}.png").touch()
    found = number_tiles(tmp_path)
    assert ([file.stem for file in found.files], found.line) == (names, None)


@pytest.mark.parametrize("coloured", [None, 0, 7])
def test_one_tile_in_colour_makes_a_colour_mosaic(tmp_path, coloured):
    tiles = np.full((12, 16, 16, 3), 200, np.uint8)
    if coloured is not None:
        tiles[coloured, ..., 2] = 90
    for index, tile in enumerate(tiles):
        Image.fromarray(tile).save(tmp_path / f"{index}.png")
    found, _ = read_tiles(number_tiles(tmp_path).files)
    np.testing.assert_array_equal(found, tiles[..., 0] if coloured is None else tiles)


def test_an_offset_is_taken_off_the_tiles(tmp_path):
    tiles = np.random.default_rng(0).integers(0, 4096, (3, 32, 32), np.uint16)
    for index, tile in enumerate(tiles):
        Image.fromarray(tile + 32768).save(tmp_path / f"{index}.png")
    with noting() as notes:
        np.testing.assert_array_equal(read_tiles(number_tiles(tmp_path).files)[0], tiles)
    assert "32768 is taken as black" in notes.warnings[0]


@pytest.mark.parametrize(
    "name",
    [
        "scan_t{scan}_p{tile}",
        "tile{tile}_ch{scan}",
        "s{tile}_c{scan}",
        "{scan}_r{row}_c{column}",
        "x{column}_y{row}_z{scan}",
        "{stain}_{tile}",
        "{row}-{column}-{stain}",
    ],
)
def test_two_scans_or_channels_in_a_folder_are_refused(tmp_path, name):
    for scan, row, column in np.ndindex(2, 3, 3):
        place = {"row": row, "column": column, "tile": 3 * row + column}
        (tmp_path / f"{name.format(scan=scan, stain=['dapi', 'gfp'][scan], **place)}.png").touch()
    with pytest.raises(InputError, match="two scans or channels"):
        number_tiles(tmp_path)


@pytest.mark.parametrize("name", ["scan_{0}_{1}", "t{0}_{1}", "{2}{1}", "y{0}_x{1}_z{3}"])
def test_names_of_one_scan_are_not_taken_for_two(tmp_path, name):
    names = [name.format(i, j, "ABC"[i], (i + j) % 2) for i, j in np.ndindex(3, 3)]
    for stem in names:
        (tmp_path / f"{stem}.png").touch()
    assert [file.stem for file in number_tiles(tmp_path).files] == names
