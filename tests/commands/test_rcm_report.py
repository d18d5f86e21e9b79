import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import tifffile
from PIL import Image

from gpuskin import rcm
from gpuskin.report import junction_page, stack_figures
from gpuskin.report.page import render
from tests.support.browser import has_colour, next_frame, saved_figure
from tests.support.cli import gpuskin, summary_of
from tests.support.scans import locate

MEAN_COLOUR = """canvas => {
    const {data} = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    return [0, 2].map(c => data.filter((_, i) => i % 4 == c).reduce((a, b) => a + b));
}"""
BRIGHTEST_IN_CUT = """axis => {
    const cut = view.cutImage(axis);
    const {data} = cut.getContext("2d").getImageData(0, 0, cut.width, cut.height);
    const grey = data.filter((_, i) => i % 4 == 0), index = grey.indexOf(Math.max(...grey));
    return [Math.floor(index / cut.width), index % cut.width];
}"""
# Where a map's box lies in its canvas, and the length of its longer side.
MAP_LEFT, MAP_TOP, MAP_SIDE = 58, 10, 430


def report_of(stack, tmp_path, name="stack"):
    tifffile.imwrite(tmp_path / f"{name}.tif", stack)
    spacing = ("--pixel-size", 1, "--z-step", 2)
    assert gpuskin("rcm", "dej", tmp_path / f"{name}.tif", *spacing, "-o", tmp_path).status == 0
    return tmp_path / "report.html"


def click_on_map(page, x, y, longest):
    scale = MAP_SIDE / longest
    page.click("#map", position={"x": MAP_LEFT + x * scale, "y": MAP_TOP + y * scale})


def picture(page, name):
    next_frame(page)
    return page.eval_on_selector(f"#{name}", "canvas => canvas.toDataURL()")


def test_the_report_works_offline(open_page, dark, tmp_path):
    name = "<img src=x onerror=alert(1)> & é"
    page = open_page(report_of(dark.stack, tmp_path, name))
    assert name in page.inner_text("h1")
    assert f"{summary_of(tmp_path)['mosaic_depth_um']:.1f} µm" in page.inner_text(".card.lead")
    assert page.inner_text(".verdict").startswith("Quality: good")

    for index, redder in ((0, True), (35, False)):
        page.fill("#depth", str(index))
        page.get_by_text(f"Slice {index}, {2 * index}.0 µm").wait_for()
        red, blue = page.eval_on_selector("#slice", MEAN_COLOUR)
        assert (red > blue) == redder

    before = picture(page, "cuts")
    click_on_map(page, 60, 150, dark.stack.shape[1])
    told = page.get_by_text("At x = 60, y = 150 µm").inner_text()
    depth = tifffile.imread(tmp_path / "dej.tif")[149:151, 59:61].mean()
    assert float(told.split()[-2]) == pytest.approx(depth, abs=0.7)
    assert picture(page, "cuts") != before

    page.hover("#cuts")
    with page.expect_download() as download:
        page.get_by_text("Save PNG").click()
    assert Image.open(download.value.path()).width > 3000

    before = picture(page, "surface")
    page.drag_and_drop("#surface", "#surface", target_position={"x": 40, "y": 200})
    assert picture(page, "surface") != before


@pytest.fixture(scope="module")
def partly_measured(dark, tmp_path_factory):
    """The report of a stack whose region is its left 60%, of which the top half is not trusted."""
    y, x = np.indices(dark.dej.shape)
    signs = (
        rcm.Sign("step_seen", 0.25, 0.5, False, "<b>More</b> is better"),
        rcm.Sign("far", None, 2, True, ""),
        rcm.Sign("nuclei_above", 0, 0.1, False, ""),
    )
    result = replace(locate(dark, region=x < 150), trusted=(x < 150) & (y > 125), signs=signs)
    summary = result.measures | {
        "quality": "check",
        "reason": None,
        "marks": 0,
        "signs": [sign._asdict() for sign in signs],
        "region_share": 0.6,
        "shape_coverage": 0.3,
        "study_page": "../the #1.html",
    }
    drawing = junction_page.drawing(dark.stack, result)
    path = tmp_path_factory.mktemp("study") / "stack/report.html"
    path.parent.mkdir()
    (path.parents[1] / "the #1.html").write_text("<link rel=icon href=data:,>The study")
    page = render("rcm/dej.html", title="ann/VivaStack #1", summary=summary, **drawing)
    path.write_text(page, "utf-8")
    return path


def test_the_report_says_what_each_measure_rests_on(open_page, partly_measured):
    page = open_page(partly_measured)
    assert "60% of the field" in page.inner_text(".verdict")
    assert "on 30% of the field" in page.inner_text(".card:has-text('relief')")
    # Speckled skin shows no nuclei, and that is no fault.
    (failed,) = page.locator(".signs .fails").all_inner_texts()
    assert failed == "step seen\t0.25\t0.5\tno\t<b>More</b> is better"
    next_frame(page)
    pixels = saved_figure(page, "#map")[3 * MAP_TOP :, 3 * MAP_LEFT :]
    # Viridis has no pale colours, so what is pale has been drawn over.
    pale = pixels[: 3 * MAP_SIDE, : 3 * MAP_SIDE].min(axis=2) > 165
    assert pale[700:1100, :750].mean() < 0.06 < 0.12 < pale[:600, :750].mean() < 0.4
    assert pale[:, 800:].mean() > 0.95


def test_the_keys_move_along_a_cuts_own_axes_and_the_cuts_mark_the_slice(
    open_page, partly_measured, dark
):
    page = open_page(partly_measured)
    assert page.get_by_text("the arrow keys move along").is_visible()
    page.click("#cuts", position={"x": 900, "y": 100})
    x, y, index = page.evaluate("[view.x, view.y, view.slice]")
    for key in ("ArrowRight", "ArrowDown", "ArrowDown", "Space", "ArrowLeft"):
        page.keyboard.press(key)
    moved = page.evaluate("[view.x, view.y, view.slice]")
    assert moved == pytest.approx([x - 2.5, y + 2.5, index + 2])
    next_frame(page)
    cuts = saved_figure(page, "#cuts")[3 * 26 : 3 * 230]
    line = has_colour(cuts, "#7ee081").sum(axis=1).argmax()
    assert line / len(cuts) * len(dark.stack) - 0.5 == pytest.approx(index + 2, abs=0.2)


def test_a_figure_is_saved_by_keyboard_under_its_inputs_name(open_page, partly_measured):
    page = open_page(partly_measured)
    for _ in range(6):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.id") == "map":
            break
    page.keyboard.press("Tab")
    with page.expect_download() as download:
        page.keyboard.press("Enter")
    assert download.value.suggested_filename.startswith("ann-VivaStack-1-Map")
    caption = np.asarray(Image.open(download.value.path()).convert("L"))
    assert caption[page.eval_on_selector("#map", "canvas => canvas.height") :].min() < 80
    page.click("text=Back to the study")
    assert page.inner_text("body") == "The study"


def test_a_mosaic_fits_a_low_window_and_is_saved_with_its_key(open_page, tmp_path):
    gpuskin("mosaic", "simulate", "--grid=2x2", "--size=240", "-o", tmp_path, "--no-report")
    gpuskin("mosaic", "stitch", tmp_path / "tiles", "-o", tmp_path / "out")
    page = open_page(tmp_path / "out/report.html")
    page.set_viewport_size({"width": 1250, "height": 800})
    next_frame(page)
    heading, mosaic = (page.locator(one).bounding_box() for one in ("h2 >> nth=0", "#mosaic"))
    assert 700 < mosaic["y"] + mosaic["height"] - heading["y"] <= 800
    caption = saved_figure(page, "#mosaic")[page.eval_on_selector("#mosaic", "c => c.height") :]
    for swatch in page.locator(".key").all():
        assert has_colour(caption, swatch.get_attribute("style").split()[-1]).any()
    page.focus("#mosaic")
    whole = page.evaluate("[viewer.scale, viewer.x]")
    for key in ("+", "ArrowRight"):
        page.keyboard.press(key)
    assert np.greater(page.evaluate("[viewer.scale, viewer.x]"), whole).all()


def test_the_cuts_pass_through_the_click_in_the_registered_stack(open_page, tmp_path):
    stack, shifts = np.full((9, 80, 160), 40, np.uint8), np.zeros((9, 2))
    stack[:, ::16, ::16] = 200  # These settle the display's gain.
    shifts[5] = 3, -7
    stack[5, 23 + 3 - 2 : 23 + 3 + 3, 120 - 7] = 255
    stack[5, 23 + 3, 120 - 7 - 2 : 120 - 7 + 3] = 160
    stack[5, 23 + 3, 120 - 7] = 255
    preview = stack_figures.Preview.of(stack, shifts, 1, 2)
    scene = stack_figures.scene(preview, {"dej": np.full((80, 160), np.float32(7))})
    path = tmp_path / "page.html"
    path.write_text(render("rcm/simulate.html", title="", summary={}, scene=scene))
    page = open_page(path)
    picture(page, "map")
    click_on_map(page, 120.5, 23.5, 160)
    assert page.evaluate(BRIGHTEST_IN_CUT, "x") == [5, 120]
    assert page.evaluate(BRIGHTEST_IN_CUT, "y") == [5, 23]


def test_a_mark_is_drawn_where_its_slice_has_been_moved_to(open_page, dark, tmp_path):
    (tmp_path / "marks.csv").write_text("slice,y,x\n23,100,120\n")
    page = open_page(report_of(dark.stack, tmp_path))
    _, dy, dx, _ = np.loadtxt(tmp_path / "shifts.csv", delimiter=",", skiprows=1)[23]
    assert np.hypot(dy, dx) > 1
    expected = {"depth": 46, "y": 100.5 - dy, "x": 120.5 - dx}
    assert page.evaluate("view.marks") == [pytest.approx(expected, abs=0.01)]
    assert "fitted to 1 mark." in page.inner_text(".verdict")


def test_a_stack_with_no_junction_shows_the_reason(open_page, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (8, 100, 100), np.uint8)
    page = open_page(report_of(noise, tmp_path))
    assert summary_of(tmp_path)["reason"] in page.inner_text(".verdict")
    assert page.inner_text("body").count(summary_of(tmp_path)["reason"]) == 1
    page.get_by_text("the junction is unknown").wait_for()
    assert page.locator("#surface").count() == 0


def test_the_whole_command_imports_no_slow_library_that_it_can_do_without(dark, tmp_path):
    tifffile.imwrite(tmp_path / "stack.tif", dark.stack)
    arguments = "rcm", "dej", tmp_path / "stack.tif", "--pixel-size=1", "--z-step=2", "-o", tmp_path
    command = [sys.executable, "-X", "importtime", "-m", "gpuskin", *arguments]
    told = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in told.splitlines()}
    assert "jinja2" in imported
    assert not imported & {
        "matplotlib",
        "sklearn",
        "skimage",
        "scipy.stats",
        "scipy.spatial",
        "dask",
    }


def test_even_pure_noise_keeps_to_the_budget_for_slices():
    noise = np.random.default_rng(0).integers(0, 256, (300, 256, 256), np.uint8)
    slices = stack_figures.Preview.of(noise, np.zeros((300, 2)), 1, 1).slices()
    assert len(slices) == 300
    assert stack_figures.SLICE_BYTES / 2 < sum(map(len, slices)) <= stack_figures.SLICE_BYTES


def test_a_cut_has_room_for_a_surface_above_the_first_slice(open_page, partly_measured):
    page = open_page(partly_measured)
    page.evaluate("""() => {
      const above = Object.assign(surface.within(surface), {low: -6, high: -6, empty: false});
      above.values.fill(-6);
      document.body.append(Object.assign(document.createElement("canvas"), {id: "above"}));
      view.cuts("above", [{label: "surface", colour: "#ff00ff", width: 2, fields: [above]}]);
      return view.move({});
    }""")
    next_frame(page)
    assert has_colour(saved_figure(page, "#above")[3 * 26 : 3 * 40], "#ff00ff").any()
