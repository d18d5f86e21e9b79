import csv
import re
import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image

from gpuskin import ops
from gpuskin.io.mosaic_images import pyramid, read_mosaic
from gpuskin.report import mosaic_figures
from tests.support.browser import saved_figure
from tests.support.cli import gpuskin, summary_of
from tests.support.dicom import save_dicom
from tests.support.mosaics import (
    as_bytes,
    cut_tiles,
    read_positions,
    scan_cells,
    scene,
    six_tiles_error,
    worst_error,
)
from tests.support.studies import rows_of

CELLS = scan_cells((3, 4), "snake-rows")
TILES, CORNERS = cut_tiles(CELLS)
IMAGE = as_bytes(scene()[:300, :400])


def save_tiles(folder, name="t{n}.png", save=None, tiles=TILES, left_out=()):
    folder.mkdir(exist_ok=True)
    files = []
    for n, (tile, (row, column)) in enumerate(zip(tiles, CELLS, strict=True)):
        files.append(name.format(n=n, row=row, column=column, time=1000 + 7 * n + n * n))
        if n not in left_out:
            (save or Image.Image.save)(Image.fromarray(tile), folder / files[-1])
    return files


def placed(out):
    with (out / "positions.csv").open(encoding="utf-8-sig") as file:
        return {row["file"]: (float(row["y"]), float(row["x"])) for row in csv.DictReader(file)}


def refusal(*arguments, status=1):
    outcome = gpuskin("mosaic", *arguments)
    assert outcome.status == status
    assert len(outcome.err.splitlines()) == 1
    assert "--debug" not in outcome.err
    return outcome.err


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("Tile é {n}.PNG", None),
        ("v{n:07}.bmp", lambda picture, path: picture.convert("P").save(path)),
        ("scan7_r{row}_c{column}.tif", lambda picture, path: picture.convert("RGB").save(path)),
        ("x{column}_y{row}.jpg", lambda picture, path: picture.save(path, quality=85)),
        ("{n}_{column}-{row}.png", lambda picture, path: picture.convert("RGBA").save(path)),
        ("at {time}.tif", lambda picture, path: tifffile.imwrite(path, np.uint16(picture) * 16)),
    ],
)
def test_each_form_of_folder_is_stitched_alike(tmp_path, name, save):
    files = save_tiles(tmp_path / "in", name, save)
    for stray in ("Thumbs.db", "._t1.png", "notes.txt"):
        (tmp_path / "in" / stray).write_text("x")
    Image.new("L", (60, 60)).save(tmp_path / "in/overview.png")
    assert gpuskin("mosaic", "stitch", tmp_path / "in", "-o", tmp_path, "--no-report").status == 0
    found = placed(tmp_path)
    np.testing.assert_allclose([found[file] for file in files], CORNERS, atol=0.3)
    assert tifffile.imread(tmp_path / "mosaic.ome.tif").ndim == 2
    assert summary_of(tmp_path)["pixel_size_um"] is None


@pytest.mark.parametrize("name", ["t{n}.png", "r{row}c{column}.png"])
def test_a_missing_tile_leaves_a_hole_and_shifts_nothing(tmp_path, name):
    files = save_tiles(tmp_path / "in", name, left_out=[5])
    outcome = gpuskin("mosaic", "stitch", tmp_path / "in", "-o", tmp_path, "--no-report")
    assert "skips 1" in outcome.err
    found = placed(tmp_path)
    kept = [found[file] for file in files if file in found]
    np.testing.assert_allclose(kept, np.delete(CORNERS, 5, axis=0), atol=0.3)


def test_the_real_tiles_are_placed_as_feature_matching_places_them(data, tmp_path):
    assert gpuskin("mosaic", "stitch", data / "tiles/six-tiles", "-o", tmp_path).status == 0
    assert six_tiles_error(read_positions(tmp_path)) < 1


def test_the_mosaic_is_a_tiled_pyramid_with_its_pixel_size(tmp_path):
    save_tiles(tmp_path / "in")
    gpuskin("mosaic", "stitch", tmp_path / "in", "-o", tmp_path, "--pixel-size", 0.75)
    with tifffile.TiffFile(tmp_path / "mosaic.ome.tif") as tiff:
        full, half = (level.asarray() for level in tiff.series[0].levels)
        assert tiff.is_ome
        assert tiff.pages.first.is_tiled
        assert 'PhysicalSizeX="0.75"' in tiff.ome_metadata
    assert full.shape == tuple(CORNERS.max(axis=0) + TILES.shape[1:])
    means = (
        full[: 2 * len(half), : 2 * half.shape[1]].reshape(len(half), 2, -1, 2).mean(axis=(1, 3))
    )
    np.testing.assert_allclose(half, means, atol=0.5)


def test_abutted_tiles_are_reported(tmp_path):
    save_tiles(tmp_path / "in", tiles=cut_tiles(CELLS, overlap=0, jitter=0)[0])
    outcome = gpuskin("mosaic", "stitch", tmp_path / "in", "-o", tmp_path, "--grid", "3x4")
    assert "abutted" in outcome.out
    assert summary_of(tmp_path)["abutted"] is True


def test_columns_that_no_seam_joins_are_warned_of(tmp_path):
    (tiles := tmp_path / "tiles").mkdir()
    for row, column in np.ndindex(3, 3):
        tile = as_bytes(scene())[128 * row + 80 * column :, 128 * column :][:160, :160]
        Image.fromarray(tile).save(tiles / f"r{row}_c{column}.png")
    gpuskin("mosaic", "stitch", tiles, "-o", tmp_path / "out", "--no-report")
    assert "no seam joins 3 groups" in summary_of(tmp_path / "out")["warnings"][0]


def test_many_mosaics_are_a_study_that_resumes(tmp_path):
    tree, out = tmp_path / "export", tmp_path / "out"
    for name in ("ann/VivaBlock #1", "ann/VivaStack #1", "bob/scan", "bob/scan/thumbnails"):
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        save_tiles(tree / name)
    command = "mosaic", "stitch", tree, "-o", out, "--no-report"
    assert "succeeded: 2" in gpuskin(*command).out
    assert [row["grid"] for row in rows_of(out)] == ["3x4", "3x4"]
    assert placed(out / "ann/VivaBlock #1") == placed(out / "bob/scan")
    assert "skipped: 2" in gpuskin(*command).out
    shutil.rmtree(out / ".gpuskin")
    assert "--overwrite" in gpuskin(*command).err
    redone = gpuskin(*command, "--overwrite")
    assert redone.out == "succeeded: 2\nfailed: 0\npassed_over: 2\ndevice: cpu\n"


@pytest.mark.parametrize("command", ["stitch", "texture"])
@pytest.mark.parametrize("size", [0.0005, 500])
def test_a_pixel_size_in_the_wrong_unit_is_refused(tmp_path, command, size):
    words = command, tmp_path / "in", "--pixel-size", size, "-o", tmp_path / "out"
    assert "check its unit" in refusal(*words, status=2)


def test_a_faulty_folder_gets_one_line(tmp_path):
    folder, out = tmp_path / "in", tmp_path / "out"
    command = "stitch", folder, "-o", out
    assert "no such folder" in refusal(*command)
    folder.mkdir()
    assert "no images" in refusal(*command)
    save_tiles(folder)
    assert "12 tiles, but a grid of 4x4" in refusal(*command, "--grid", "4x4")
    assert "ROWSxCOLS" in refusal(*command, "--grid", "12", status=2)
    assert "per cent" in refusal(*command, "--overlap", 0.1, status=2)
    assert "0 to 70%" in refusal(*command, "--overlap", 95, status=2)
    assert "is an input" in refusal("stitch", folder, "-o", folder, status=2)
    Image.new("L", (90, 90)).save(folder / "t7.png")
    assert "t7.png: is 90×90 px" in refusal(*command)
    (folder / "t7.png").write_bytes((folder / "t6.png").read_bytes()[:900])
    assert "t7.png: cannot be read" in refusal(*command)
    Image.fromarray(TILES[7]).save(folder / "t7.bmp")
    assert "the same tile" in refusal(*command)
    assert not out.exists()


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("grey.png", lambda path: Image.fromarray(IMAGE).save(path)),
        ("rgba.png", lambda path: Image.fromarray(IMAGE).convert("RGBA").save(path)),
        ("rgb.bmp", lambda path: Image.fromarray(IMAGE).convert("RGB").save(path)),
        ("palette.bmp", lambda path: Image.fromarray(IMAGE).convert("P").save(path)),
        ("deep.png", lambda path: Image.fromarray(np.uint16(IMAGE) * 257).save(path)),
        ("twelve.tif", lambda path: tifffile.imwrite(path, np.uint16(IMAGE) * 16, tile=(64, 64))),
        ("image.dcm", lambda path: save_dicom(path, IMAGE[None])),
    ],
)
def test_each_form_of_image_reads_alike(tmp_path, name, save):
    save(tmp_path / name)
    np.testing.assert_array_equal(ops.to_uint8(read_mosaic(tmp_path / name)[0]), IMAGE)


def test_a_footer_is_cropped_but_a_ragged_edge_is_not(tmp_path):
    image = np.pad(IMAGE[:, :300], ((0, 44), (0, 0)))
    image[310:330, 5:200:3] = 255
    Image.fromarray(image).save(tmp_path / "footer.png")
    image[300:, :60] = IMAGE[:44, :60]
    Image.fromarray(image).save(tmp_path / "ragged.png")
    assert [len(read_mosaic(tmp_path / f"{n}.png")[0]) for n in ("footer", "ragged")] == [300, 344]


def test_a_faulty_image_gets_one_line(tmp_path):
    out = "-o", tmp_path / "out"
    Image.fromarray(IMAGE).save(tmp_path / "a.png", dpi=(72, 72))
    assert "--pixel-size" in refusal("texture", tmp_path / "a.png", *out)
    save_tiles(tmp_path / "tiles", "v{n:07}.bmp")
    assert "`mosaic stitch` makes of tiles" in refusal("texture", tmp_path / "tiles", *out)
    assert "no such file" in refusal("texture", tmp_path / "none.tif", *out)
    tifffile.imwrite(tmp_path / "stack.tif", TILES)
    assert "several images" in refusal("texture", tmp_path / "stack.tif", *out)
    tifffile.imwrite(tmp_path / "huge.tif", shape=(40_000, 40_000), dtype=np.uint8)
    assert "past the limit" in refusal("texture", tmp_path / "huge.tif", *out)
    (tmp_path / "huge.tif").unlink()


def test_from_simulation_to_reports(open_page, tmp_path):
    made, joined, mapped = (tmp_path / name for name in ("<b>&é", "joined", "mapped"))
    options = "--skin", "dark", "--grid", "2x3", "--size", 250, "--pixel-size", 1
    assert gpuskin("mosaic", "simulate", *options, "-o", made).status == 0
    assert (
        gpuskin("mosaic", "stitch", (made / "tiles").rename(made / "<i>&é"), "-o", joined).status
        == 0
    )
    mosaic = joined / "mosaic.ome.tif"
    assert gpuskin("mosaic", "texture", mosaic, "--clusters", 3, "-o", mapped).status == 0

    truth = np.loadtxt(made / "true-positions.csv", delimiter=",", skiprows=1, usecols=(1, 2))
    assert worst_error(read_positions(joined), truth) < 0.5
    with tifffile.TiffFile(mapped / "features.ome.tif") as tiff:
        names, maps = re.findall(r'<Channel[^>]* Name="(\w+)"', tiff.ome_metadata), tiff.asarray()
    assert tuple(names) == ops.FEATURE_NAMES
    cell = tifffile.imread(mosaic)[100:125, 200:225]
    assert maps[names.index("moment_mean"), 4, 8] == pytest.approx(cell.mean())
    clusters = tifffile.imread(mapped / "clusters.tif")
    for cluster in summary_of(mapped)["clusters"]:
        area = (clusters == cluster["label"]).sum() * 0.025**2
        assert cluster["area_mm2"] == pytest.approx(area, rel=0.1)

    page = open_page(joined / "report.html")
    assert page.inner_text("h1") == "<i>&é"
    assert "&lt;b&gt;" not in page.content()  # The folders above an input may name a patient.
    assert colourful(saved_figure(page, "#mosaic")) > 0
    page.uncheck("#show")
    whole = saved_figure(page, "#mosaic")
    whole = whole[: (whole == 255).all(axis=(1, 2)).argmax()]  # Its name and key lie below it.
    assert colourful(whole) == 0
    # The mosaic is 700 µm wide and fills the view, so the white bar of 200 µm is 2/7 of that.
    bar = (whole[-32, :, 0] == 255).cumsum()
    assert bar[len(bar) // 2] / len(bar) == pytest.approx(2 / 7, abs=0.01)
    page.dblclick("#mosaic")
    page.click("#zoom-in")
    scale = page.evaluate("viewer.scale")
    page.click("#zoom-all")
    assert scale == pytest.approx(4 * page.evaluate("viewer.scale"))

    page = open_page(mapped / "report.html")
    assert "not diagnoses" in page.inner_text("body")
    assert summary_of(mapped)["clusters"][0]["description"] in page.inner_text("#clusters")
    page.uncheck("[data-label='1']")
    assert colourful(saved_figure(page, "#mosaic")) == pytest.approx(
        (clusters > 1).mean(), abs=0.05
    )
    page.locator("#clusters canvas").nth(12).click()
    y, x = page.locator("#clusters canvas").nth(12).evaluate("patch => patch.place")
    assert clusters[int(y // 25), int(x // 25)] == 3
    assert page.evaluate("viewer.scale") > 2


def colourful(image):
    return (np.ptp(image[..., :3], axis=2) > 10).mean()


def save_cube(folder, slides, blank=()):
    """Save a level for each slide of the skin, all under the same places of the stage."""
    for level, (down, right) in enumerate(slides, 1):
        tiles = cut_tiles(CELLS, image=scene()[40 + down :, 40 + right :])[0]
        if level in blank:
            tiles = as_bytes(np.random.default_rng(level).normal(60, 9, tiles.shape))
        folder.mkdir(exist_ok=True, parents=True)
        save_tiles(folder / f"VivaBlock #{level + 7}", "v{n:07}.bmp", tiles=tiles)


def test_a_cube_is_stitched_into_one_frame_though_the_skin_slid(tmp_path, open_page):
    cube, out = tmp_path / "VivaCube #1", tmp_path / "out"
    save_cube(cube, [(0, 0), (0, 0), (9, -30), (-4, 70)], blank=[1])
    options = "--pixel-size", 0.5, "--z-step", 20, "-o", out
    assert "levels: 4" in gpuskin("mosaic", "stitch", cube, *options).out
    with tifffile.TiffFile(out / "cube.ome.tif") as tiff:
        (volume, half), axes = (one.asarray() for one in tiff.series[0].levels), tiff.series[0].axes
        assert 'PhysicalSizeZ="20' in tiff.ome_metadata
    assert (axes, half.shape) == ("ZYX", (4, *(side // 2 for side in volume.shape[1:])))
    common = volume[1:, 40:340, 110:600].reshape(3, -1)
    assert np.corrcoef(common).min() > 0.97
    # The top level shows nothing, so it takes the others' layout and the stage's place.
    rows = rows_of(out, "levels.csv")
    assert [row["placed_by"] for row in rows] == ["", "stage", "images", "images"]
    assert abs(int(rows[0]["x"]) - int(rows[1]["x"])) <= 3
    assert summary_of(out / "VivaBlock #8")["order"] == "snake-rows"
    page = open_page(out / "report.html")
    page.click("text=VivaBlock #10 >> nth=-1")
    assert page.locator("#mosaic").is_visible()


def test_a_cube_is_one_input_of_a_study_and_is_known_by_its_tiles(tmp_path):
    tree, out = tmp_path / "export", tmp_path / "out"
    save_cube(tree / "ann/VivaCube #1", [(0, 0), (5, 5)])
    save_tiles(tree / "ann/VivaBlock #1")
    command = "mosaic", "stitch", tree, "-o", out, "--no-report"
    assert gpuskin(*command).status == 0
    assert [row["levels"] for row in rows_of(out)] == ["", "2"]
    assert "passed_over" not in summary_of(out)
    assert "skipped: 2" in gpuskin(*command).out
    save_cube(tree / "ann/VivaCube #1", [(0, 0), (9, 5)])
    assert "skipped: 1" in gpuskin(*command).out
    assert rows_of(out / "ann/VivaCube #1", "levels.csv")[1]["y"] == "9"
    save_cube(other := tmp_path / "VivaCube #2", [(1, 1), (2, 2)])
    assert "another input" in refusal("stitch", other, "-o", out / "ann/VivaCube #1", "--no-report")


def test_a_view_from_the_pyramid_is_the_view_from_the_mosaic(monkeypatch):
    monkeypatch.setattr(mosaic_figures, "ZOOMED_PIXELS", 300 * 300)
    image = np.random.default_rng(0).integers(0, 200, (1200, 1200), np.uint8)
    plain = mosaic_figures.View(image, 1)
    quick = mosaic_figures.View(image, 1, pyramid(image)[1:])
    assert quick.zoomable()["reduction"] == plain.zoomable()["reduction"] == 4
    np.testing.assert_allclose(quick._pixels.astype(int), plain._pixels, atol=2)
