import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage import morphology

from gpuskin import rcm
from gpuskin.errors import InputError, UsageError
from gpuskin.rcm.junction.relief import Fidelity
from gpuskin.rcm.measures.papillae import find_papillae
from gpuskin.rcm.measures.skin import MEASURES, PAPILLAE, THICKNESSES, VIABLE, Support, measure_skin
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
        "viable_epidermis_um": (JUNCTION.mean() - 14) * np.cos(angle),
    }
    assert {name: measures[name] for name in expected} == pytest.approx(expected, abs=0.2)
    # The product leaves out a rim of 5 µm, in which this skin has no summit.
    assert measures["papillae_per_mm2"] == pytest.approx(100, abs=4.5)
    assert measures["relief_um"] == pytest.approx(tip, abs=0.6)
    assert measures["undulation"] - 1 == pytest.approx(excess, rel=0.03)
    assert measures["papilla_height_um"] == pytest.approx(20, abs=0.5)
    assert measures["papilla_diameter_um"] == pytest.approx(50, abs=1.5)


def test_a_papilla_that_the_edge_or_a_hair_cuts_counts_once_and_keeps_its_width():
    junction = JUNCTION[:, 40:].copy()
    junction[:, 120:130] = np.nan
    papillae = measure_skin(junction, 1).papillae
    assert sorted((round(y, -1), round(x, -1) + 40) for y, x in papillae[["y", "x"]]) == CENTRES
    assert (papillae["cut"] == (papillae["x"] < 150)).all()
    assert papillae["diameter_um"] == pytest.approx(50, abs=6)
    assert papillae["depth_um"] == pytest.approx(60, abs=0.1)


def test_a_slope_that_rises_to_an_edge_is_no_papilla_so_density_ignores_the_fields_size():
    junction = JUNCTION[:, 60:].copy()
    junction[:, 250:320] = np.nan
    assert set(np.round(measure_skin(junction, 1).papillae["x"] + 60, -1)) == {150, 250}
    y, x = np.mgrid[:900, :900]
    waves = 70 + 6 * np.cos(y * np.pi / 50) + 6 * np.cos(x * np.pi / 50)
    for size in (230, 700):
        corners = np.random.default_rng(0).integers(0, 100, (30, 2))
        fields = (waves[top:, left:][:size, :size] for top, left in corners)
        densities = [rcm.surface_measures(field, 1)["papillae_per_mm2"] for field in fields]
        assert np.mean(densities) == pytest.approx(100, rel=0.12)


def test_the_noises_share_is_taken_out_of_the_shape():
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=X.shape), 10)
    noise *= 2 / noise.std()
    fidelity = Fidelity(2.0, np.sqrt(np.mean(np.hypot(*np.gradient(noise)) ** 2)))
    support = Support(errors=2.5, fidelity=fidelity)
    naive, flat = (measure_skin(70 + noise, 1, support=one).values for one in (None, support))
    assert (naive["relief_um"] > 6, naive["papillae_per_mm2"] > 15) == (True, True)
    assert (flat["relief_um"] < 1.5, flat["papillae_per_mm2"] < 7) == (True, True)
    assert flat["undulation"] - 1 < (naive["undulation"] - 1) / 10
    papillae = measure_skin(JUNCTION + noise, 1, support=support).papillae
    assert len(papillae) == len(CENTRES)


@pytest.mark.parametrize(
    ("support", "cause"),
    [
        (Support(errors=5.0, fidelity=Fidelity(4.0)), "noise may hide"),
        (Support(trusted=X < 120), "only 30%"),
    ],
)
def test_a_shape_that_the_evidence_cannot_resolve_is_null(support, cause):
    measured = measure_skin(JUNCTION, 1, 0 * X, 0 * X + 14, support)
    assert all(measured.values[name] is None for name in (*PAPILLAE, "relief_um", "undulation"))
    assert (len(measured.papillae), measured.values["shape_coverage"]) == (0, 0)
    assert measured.values["thickness_coverage"] == 1
    assert cause in measured.gaps[-1]


@given(st.integers(0, 1000))
def test_peaks_are_those_of_morphological_reconstruction(seed):
    height = 60 * ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(50, 70)), 3)
    papillae = find_papillae(height, np.ones(height.shape, bool), 2)
    peaks = morphology.h_maxima(height, 5, ndimage.generate_binary_structure(2, 1))
    assert papillae[["y", "x"]].tolist() == list(map(tuple, np.argwhere(peaks)))


def test_an_uncertain_surface_is_not_said_to_lack_papillae():
    flat = np.full((200, 200), 50.0)
    sure, vague = (measure_skin(flat, 1, support=Support(errors=sd)) for sd in (3.0, 5.0))
    assert (sure.values["papillae_per_mm2"], vague.values["papillae_per_mm2"]) == (0, None)
    assert "noise may hide" in vague.gaps[-1]


def test_papillae_that_stand_well_above_an_uncertain_surface_are_counted():
    support = Support(errors=5.0, fidelity=Fidelity(2.0))
    assert len(measure_skin(JUNCTION, 1, support=support).papillae) == len(CENTRES)


def test_a_flat_junction_has_no_papillae_and_says_so():
    flat = measure_skin(np.full((90, 90), 50.0), 1, 0)
    assert (flat.values["papillae_per_mm2"], flat.values["papilla_height_um"]) == (0, None)
    assert (flat.values["undulation"], len(flat.papillae)) == (pytest.approx(1), 0)
    assert "no papilla" in flat.gaps[-1]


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
    assert found["papillae_per_mm2"] == pytest.approx(true["papillae_per_mm2"], rel=0.3)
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


def test_a_region_limits_every_measure_and_leaves_the_maps(from_above):
    stack = rcm.prepare_stack(from_above.stack, from_above.pixel_size, from_above.z_step)
    region = np.zeros(from_above.dej.shape, np.uint8)
    region[:, :140] = 255
    whole, part = stack.locate(), stack.locate(region=region)
    np.testing.assert_array_equal(part.dej, whole.dej)
    assert not part.trusted[:, 140:].any()
    assert 0 < len(part.papillae) < len(whole.papillae)
    assert (part.papillae["x"] < 140).all()
    found, slope = part.measures, np.cos(np.radians(part.measures["tilt_deg"]))
    for name, lower, upper in (
        ("epidermal_thickness_um", whole.dej, whole.surface),
        ("corneum_um", whole.corneum, whole.surface),
    ):
        assert found[name] == pytest.approx(np.nanmean((lower - upper)[:, :140]) * slope, abs=0.1)
    for name in ("coverage", "thickness_coverage", "shape_coverage"):
        assert 0.35 < found[name] < 140 / 300 + 0.01
    for wrong, cause in ((region[1:], "299×300 pixels"), (0 * region, "empty")):
        with pytest.raises(InputError, match=cause):
            stack.locate(region=wrong)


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


def test_the_viable_epidermis_needs_no_surface_but_no_laser_step_passes_for_the_corneum(dark):
    scan = small_scan("dark", start=7, slices=45)
    measures = locate(scan).measures
    assert measures["epidermal_thickness_um"] is None
    assert measures["viable_epidermis_um"] == pytest.approx(scan.measures[VIABLE], abs=2)
    stack = dark.stack.copy()
    stack[4:] = stack[4:] * 0.55
    assert rcm.locate_dej(stack, 1, 2).measures[VIABLE] is None


@pytest.mark.parametrize("depth", [np.nan, -np.inf, 1e6])
def test_an_impossible_surface_is_refused(dark, depth):
    with pytest.raises(UsageError, match="surface must lie within"):
        locate(dark, surface_at=depth)
