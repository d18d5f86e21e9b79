"""One set of texture clusters over many mosaics."""

import json
import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image

from gpuskin import load_model, mosaic
from gpuskin.io.output import write_map
from gpuskin.simulate.mosaic import Stage, simulate_mosaic
from tests.support.cli import gpuskin, summary_of
from tests.support.mosaics import as_bytes
from tests.support.studies import rows_of


@pytest.fixture(scope="module")
def sections():
    """Simulated skin of four people: epidermis, dermis, and half of each at half the light."""
    epidermis, dermis, left, right = (
        simulate_mosaic("fair", Stage((1, 1), (700, 700), depth=depth), seed).tiles[0]
        for seed, depth in enumerate((35, 100, 30, 105), 11)
    )
    half = as_bytes(np.hstack([left[:, :350], right[:, 350:]]) / 2)
    return {"dermis": dermis, "epidermis": epidermis, "half": half}


@pytest.fixture
def tree(sections, tmp_path):
    for name, image in sections.items():
        write_map(tmp_path / "in" / name / "mosaic.ome.tif", image, 0.5)
    return tmp_path / "in"


def texture(*arguments, status=0):
    outcome = gpuskin("mosaic", "texture", *arguments)
    assert outcome.status == status, outcome.err
    return outcome


def shares_of_epidermis(out):
    rows = rows_of(out)
    column = max(("share_1", "share_2"), key=lambda name: float(rows[1][name]))
    return [float(row[column]) for row in rows]


def test_epidermis_dermis_and_half_each_get_their_shares(tree, tmp_path, open_page):
    out = tmp_path / "out"
    texture(tree, "--clusters", 2, "-o", out)
    assert shares_of_epidermis(out) == pytest.approx([0, 1, 0.5], abs=0.1)
    epidermis = max(
        summary_of(out / "epidermis/mosaic")["clusters"], key=lambda one: one["fraction"]
    )
    assert "dark holes in a bright mesh" in epidermis["description"]
    page = open_page(out / "report.html")
    assert epidermis["description"] in page.inner_text("#clusters")
    assert page.locator("#results canvas").count() == 6
    assert page.locator("#plots svg[aria-label='share 1 by top folder']").count() == 1


@pytest.mark.parametrize("method", [("--clusters", 3), ("--method", "hdbscan")])
def test_saved_clusters_give_the_same_map_again(tree, sections, tmp_path, method):
    fitted, applied = tmp_path / "fitted", tmp_path / "applied"
    texture(tree, *method, "-o", fitted, "--no-report")
    expected = tifffile.imread(fitted / "half/mosaic/clusters.tif")
    assert len(np.unique(expected)) == 3
    texture(tree / "half", "--model", fitted / "model.json", "-o", applied, "--no-report")
    np.testing.assert_array_equal(tifffile.imread(applied / "clusters.tif"), expected)
    found = mosaic.map_texture(sections["half"], 0.5, model=load_model(applied / "model.json"))
    np.testing.assert_array_equal(found.clusters, expected)


def test_new_clusters_measure_nothing_again_and_leave_no_old_shares(tree, tmp_path):
    out, features = tmp_path / "out", tmp_path / "out/half/mosaic/features.ome.tif"
    options = "-o", out, "--no-report"
    texture(tree, "--clusters", 3, *options)
    written = features.stat().st_mtime_ns
    assert "skipped: 3" in texture(tree, "--clusters", 3, *options).out
    texture(tree / "dermis", "--clusters", 2, *options)
    assert shares_of_epidermis(out) == pytest.approx([0, 1, 0.5], abs=0.1)
    assert "share_3" not in rows_of(out)[0]
    assert "skipped: 3" in texture(tree, "--model", out / "model.json", *options).out
    write_map(out / "half/mosaic/clusters.tif", np.ones((2, 2), np.uint8), 1)
    texture(tree, "--clusters", 4, *options)
    assert [bool(row["share_1"]) for row in rows_of(out)] == [True, True, False]
    assert features.stat().st_mtime_ns == written


def test_a_mosaic_that_cannot_be_compared_fails_alone(tree, sections, tmp_path):
    Image.fromarray(sections["half"]).save(tree / "other.png")
    shutil.copy(tree / "other.png", tree / "unknown.png")
    (sheet := tmp_path / "sheet.csv").write_text("input,pixel_size\nother,0.75\n")
    options = "--clusters", 2, "--sheet", sheet, "-o", tmp_path / "out", "--no-report"
    assert texture(tree, *options, status=1).err.count("unknown.png") == 1
    errors = [row["error"] for row in rows_of(tmp_path / "out")]
    assert errors[:3] == [""] * 3
    assert "pixels of 0.75 µm, but the clusters are for 0.5" in errors[3]
    assert "--pixel-size" in errors[4]


def test_a_model_is_checked_and_says_when_it_does_not_fit(tree, tmp_path):
    model, out = tmp_path / "fitted/model.json", ("-o", tmp_path / "out", "--no-report")
    texture(tree / "epidermis", "--clusters", 2, "-o", model.parent, "--no-report")
    assert "unlike any cluster" in texture(tree / "dermis", "--model", model, *out).err
    assert "leave them out" in texture(tree, "--model", model, "--clusters", 2, *out, status=2).err
    stored = json.loads(model.read_text())
    model.write_text(json.dumps(stored | {"means": stored["means"][1:]}))
    assert "is damaged" in texture(tree, "--model", model, *out, status=1).err
