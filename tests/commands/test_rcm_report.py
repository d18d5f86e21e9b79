import numpy as np
import tifffile

from tests.support.cli import gpuskin, summary_of

MEAN_COLOUR = """canvas => {
    const {data} = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    return [0, 2].map(c => data.filter((_, i) => i % 4 == c).reduce((a, b) => a + b));
}"""


def report_of(stack, tmp_path, name="stack"):
    tifffile.imwrite(tmp_path / f"{name}.tif", stack)
    spacing = ("--pixel-size", 1, "--z-step", 2)
    assert gpuskin("rcm", "dej", tmp_path / f"{name}.tif", *spacing, "-o", tmp_path).status == 0
    return tmp_path / "report.html"


def test_the_report_works_offline(open_page, dark, tmp_path):
    name = "<img src=x onerror=alert(1)> & é"
    page = open_page(report_of(dark.stack, tmp_path, name))
    assert name in page.inner_text("h1")
    assert f"{summary_of(tmp_path)['mosaic_depth_um']:.1f} µm" in page.inner_text(".cards")
    assert page.inner_text(".card.lead").startswith("good")
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 100)")

    for index, redder in ((0, True), (35, False)):
        page.fill("#depth", str(index))
        page.get_by_text(f"Slice {index}, {2 * index}.0 µm").wait_for()
        red, blue = page.eval_on_selector("#slice", MEAN_COLOUR)
        assert (red > blue) == redder

    surface = page.locator("#surface canvas").first
    surface.hover()
    eye = "document.getElementById('surface')._fullLayout.scene._scene.getCamera().eye.x"
    before, box = page.evaluate(eye), surface.bounding_box()
    page.mouse.down()
    page.mouse.move(box["x"] + 40, box["y"] + box["height"] / 2, steps=4)
    page.mouse.up()
    page.wait_for_function(f"Math.abs({eye} - {before}) > 0.1")


def test_a_stack_with_no_junction_shows_the_reason(open_page, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (8, 100, 100), np.uint8)
    page = open_page(report_of(noise, tmp_path))
    assert "do not follow one another" in page.inner_text(".alert")
    assert page.locator("#surface").count() == 0
