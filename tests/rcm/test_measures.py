import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage import morphology

from gpuskin import rcm
from gpuskin.errors import UsageError
from gpuskin.rcm.measures.papillae import find_papillae
from gpuskin.rcm.measures.skin import MEASURES, PAPILLAE, THICKNESSES, measure_skin
from gpuskin.simulate.truth import true_measures
from tests.support.scans import small_scan

Y, X = np.mgrid[:400, :400].astype(float)
CENTRES = [(y, x) for y in range(50, 400, 100) for x in range(50, 400, 100)]
# Sixteen papillae, 20 µm high and 50 µm wide at half that height, whose feet lie at 80 µm.
JUNCTION = 80 - sum(20 * 0.5 ** (np.hypot(Y - y, X - x) / 25) ** 4 for y, x in CENTRES)


def by_the_product(bend):
    return rcm.surface_measures(JUNCTION + bend, 1, bend, bend + 14)


def by_the_simulator(bend):
    return true_measures(JUNCTION + bend, bend, bend + 14, bend, X >= 0, 1)


@pytest.mark.parametrize("measure", [by_the_product, by_the_simulator])
@pytest.mark.parametrize(("tilt", "dome"), [(0, 0), (20, 0), (7, 25)])
def test_measures_of_analytic_skin_ignore_its_tilt_and_curve(measure, tilt, dome):
    angle = np.radians(tilt)
    bend = np.tan(angle) * (0.6 * Y + 0.8 * X) + dome * (np.hypot(Y - 199.5, X - 199.5) / 200) ** 2
    measures = measure(bend)
    assert set(measures) >= {name for name in MEASURES if "_coverage" not in name}
    radius = np.arange(0.005, 50, 0.01)
    wall = np.hypot(1, np.gradient(20 * 0.5 ** (radius / 25) ** 4, radius))
    excess = np.sum((wall - 1) * 2 * np.pi * radius * 0.01) / 100**2
    # A twentieth of a papilla's square lies within this distance of its summit.
    tip = 20 * 0.5 ** (np.sqrt(500 / np.pi) / 25) ** 4
    expected = {
        "tilt_deg": tilt,
        "corneum_um": 14 * np.cos(angle),
        "epidermal_thickness_um": JUNCTION.mean() * np.cos(angle),
        "thickness_min_um": (80 - tip) * np.cos(angle),
        "thickness_max_um": 80 * np.cos(angle),
        "papillae_per_mm2": 100,
    }
    assert {name: measures[name] for name in expected} == pytest.approx(expected, abs=0.2)
    assert measures["relief_um"] == pytest.approx(tip, abs=0.6)
    assert measures["undulation"] - 1 == pytest.approx(excess, rel=0.03)
    assert measures["papilla_height_um"] == pytest.approx(20, abs=0.5)
    assert measures["papilla_diameter_um"] == pytest.approx(50, abs=1.5)


def test_a_papilla_that_the_edge_or_a_hair_cuts_counts_once_and_keeps_its_width():
    junction = JUNCTION[:, 50:].copy()
    junction[:, 110:120] = np.nan
    papillae = measure_skin(junction, 1).papillae
    assert sorted((round(y, -1), round(x, -1) + 50) for y, x in papillae[["y", "x"]]) == CENTRES
    assert (papillae["cut"] == (papillae["x"] < 150)).all()
    assert papillae["diameter_um"] == pytest.approx(50, abs=6)
    assert papillae["depth_um"] == pytest.approx(60, abs=0.1)


@given(st.integers(0, 1000))
def test_peaks_are_those_of_morphological_reconstruction(seed):
    height = 60 * ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(50, 70)), 3)
    papillae = find_papillae(height, np.ones(height.shape, bool), 2)
    peaks = morphology.h_maxima(height, 5, ndimage.generate_binary_structure(2, 1))
    assert papillae[["y", "x"]].tolist() == list(map(tuple, np.argwhere(peaks)))


def test_a_flat_junction_has_no_papillae_and_says_so():
    flat = measure_skin(np.full((60, 60), 50.0), 1, 0)
    assert (flat.values["papillae_per_mm2"], flat.values["papilla_height_um"]) == (0, None)
    assert (flat.values["undulation"], len(flat.papillae)) == (pytest.approx(1), 0)
    assert "no peak" in flat.gaps[-1]


def test_scraps_of_a_junction_are_not_measured():
    scraps = measure_skin(np.where(X < 80, JUNCTION, np.nan), 1, 0 * X)
    assert all(scraps.values[name] is None for name in (*THICKNESSES, *PAPILLAE, "relief_um"))
    assert "only 20% of the field" in scraps.gaps[-1]


@pytest.fixture(scope="module", params=[("dark", 0), ("fair", 7)])
def from_above(request):
    skin, tilt = request.param
    return small_scan(skin, size=300, start=-8 - 3 * tilt, slices=58 + 3 * tilt, tilt=tilt)


def locate(scan, part=slice(None), **options):
    return rcm.locate_dej(scan.stack[part], scan.pixel_size, scan.z_step, **options)


def test_simulated_skin_is_measured_within_the_stated_bounds(from_above):
    result, true = locate(from_above, surface_at=-30), from_above.measures
    found = result.measures
    assert (result.quality, result.warnings, result.surface_at) == ("good", (), None)
    bounds = {"epidermal_thickness_um": 2, "corneum_um": 3, "relief_um": 5, "tilt_deg": 1}
    for name, bound in (bounds | {"thickness_min_um": 3, "thickness_max_um": 3}).items():
        assert found[name] == pytest.approx(true[name], abs=bound), name
    assert found["papillae_per_mm2"] == pytest.approx(true["papillae_per_mm2"], rel=0.25)
    assert found["undulation"] - 1 == pytest.approx(true["undulation"] - 1, rel=0.2)
    assert np.nanmean(np.abs(result.surface - from_above.surface)) < 1
    assert np.nanmean(np.abs(result.corneum - from_above.corneum)) < 1.5


def test_what_a_short_stack_would_bias_is_null_with_the_reason(from_above):
    end = int(np.percentile(from_above.dej, 75) / from_above.z_step) + 2
    result = locate(from_above, slice(end))
    found, true = result.measures, from_above.measures
    for name in (*THICKNESSES, *PAPILLAE, "relief_um", "undulation", "dej_mean_um"):
        assert found[name] is None
        assert name in result.warnings[-1]
    assert "below the last slice" in result.warnings[-1]
    assert found["corneum_um"] == pytest.approx(true["corneum_um"], abs=2)
    assert found["mosaic_depth_um"] == pytest.approx(true["mosaic_depth_um"], abs=3)


def test_a_stack_that_starts_in_the_skin_needs_its_surface_stated(dark):
    result = locate(dark)
    assert result.quality == "good"
    assert [result.measures[name] for name in (*THICKNESSES, "corneum_um")] == [None] * 4
    (warning,) = result.warnings
    assert "--surface-at" in warning
    depth = float(dark.surface.mean())
    stated = locate(dark, surface_at=depth)
    assert stated.surface == pytest.approx(depth, abs=1e-3)
    assert stated.measures["corneum_um"] is None
    for name in THICKNESSES:
        assert stated.measures[name] == pytest.approx(dark.measures[name], abs=4)


def test_a_stack_that_starts_on_the_skin_still_gives_the_corneum():
    scan = small_scan("dark", start=3, slices=45)
    result = locate(scan, surface_at=float(scan.surface.mean()))
    assert result.measures["corneum_um"] == pytest.approx(12, abs=2)


@pytest.mark.parametrize("depth", [np.nan, -np.inf, 1e6])
def test_an_impossible_surface_is_refused(dark, depth):
    with pytest.raises(UsageError, match="surface must lie within"):
        locate(dark, surface_at=depth)
