import csv

import numpy as np
import pytest
import tifffile

from gpuskin import rcm
from gpuskin.io.output import write_volume
from gpuskin.viewer.readers import read
from tests.support.browser import next_frame, saved_figure
from tests.support.cli import gpuskin, summary_of
from tests.support.scans import locate


@pytest.fixture(scope="module")
def study(dark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("layers")
    noise = np.random.default_rng(0).integers(40, 120, (20, 100, 100), np.uint8)
    for name, stack in {"dark": dark.stack, "noise": noise}.items():
        write_volume(folder / f"in/{name}.ome.tif", stack, dark.pixel_size, dark.z_step)
    run = gpuskin("rcm", "dej", folder / "in", "--layers", "-o", folder / "out")
    assert run.status == 0, run.err
    return folder / "out"


def rows_of(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_the_command_writes_what_python_gives(study, dark):
    layers, summary = rcm.measure_layers(dark.stack, locate(dark)), summary_of(study / "dark")
    assert np.array_equal(tifffile.imread(study / "dark/flattened.ome.tif"), layers.flattened)
    assert summary["junction_plane"] == layers.junction_plane
    assert {name: summary[name] for name in layers.measures} == pytest.approx(layers.measures)
    assert set(layers.warnings) <= set(summary["warnings"])
    assert len(rows_of(study / "dark/profiles.csv")) == len(layers.profiles)

    found, none = rows_of(study / "results.csv")
    assert float(found["basal_contrast"]) == pytest.approx(layers.measures["basal_contrast"])
    assert none["status"] == "ok" and not any(none[name] for name in layers.measures)
    assert not (study / "noise/flattened.ome.tif").exists()


def test_a_second_run_redoes_nothing(study):
    assert gpuskin("rcm", "dej", study.parent / "in", "--layers", "-o", study).status == 0
    assert summary_of(study)["skipped"] == 2


def test_napari_opens_the_flattened_stack_with_the_junction_at_zero(study):
    ((planes, settings, kind),) = read(study / "dark/flattened.ome.tif")
    depths = settings["translate"][0] + settings["scale"][0] * np.arange(len(planes))
    assert kind == "image" and depths[summary_of(study / "dark")["junction_plane"]] == 0


def test_the_page_steps_through_the_planes(study, open_page):
    page = open_page(study / "dark/report.html")
    page.wait_for_function("document.getElementById('distance-label').value")
    assert page.text_content("#distance-label") == "At the junction"
    at_junction = saved_figure(page, "#flattened")
    page.press("#distance", "ArrowLeft")
    next_frame(page)
    assert page.text_content("#distance-label") == "4.0 µm above the junction"
    assert saved_figure(page, "#flattened").mean() > at_junction.mean() + 5
    assert saved_figure(page, "#patch-spinous")[300:700, 200:700].std() > 10
