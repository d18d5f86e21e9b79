from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score

from gpuskin import rcm
from gpuskin.errors import InputError
from gpuskin.learn.relevance import select_relevant
from gpuskin.rcm.labels.training import train_model
from tests.support.scans import answered, locate, marks_on, mean_error, small_scan, unlike_skin


def truth_of(scan, values):
    return rcm.as_truth(values, scan.stack.shape, scan.pixel_size, scan.z_step)


def paint(scan, epidermis=1, dermis=2):
    depths = np.arange(len(scan.stack))[:, None, None] * scan.z_step
    return np.where(depths < scan.dej, epidermis, dermis).astype(np.uint8)


@pytest.mark.parametrize(("every", "tolerance"), [(1, 0.5), (4, 1.7)])
@pytest.mark.parametrize("values", [(1, 2), (1, 3), (255, 128)])
def test_painted_labels_give_the_depths_that_they_were_painted_from(dark, every, tolerance, values):
    labels = np.zeros_like(dark.stack)
    labels[::every] = paint(dark, *values)[::every]
    labels[:, :20] = 0
    truth = truth_of(dark, labels)
    assert np.isnan(truth.dej[:20]).all()
    assert np.abs(truth.dej - dark.dej)[20:].mean() < tolerance


def test_a_painted_transition_gives_two_boundaries(dark):
    labels = paint(dark, 1, 3)
    labels[np.abs(np.arange(len(labels))[:, None, None] * dark.z_step - dark.dej) < 5] = 2
    truth = truth_of(dark, labels)
    assert np.mean(dark.dej - truth.epidermis) == pytest.approx(5, abs=0.3)
    assert np.mean(truth.dermis - dark.dej) == pytest.approx(5, abs=0.3)


@pytest.mark.parametrize("unknown", [0, -1])
def test_a_filler_in_a_depth_map_is_not_a_depth(dark, unknown):
    depths = dark.dej.round().astype(np.int16)
    depths[:20] = unknown
    found = truth_of(dark, depths).dej
    assert np.isnan(found[:20]).all()
    np.testing.assert_array_equal(found[20:], depths[20:])


def with_third_label(scan, where):
    labels = paint(scan)
    labels[where] = 3
    return labels


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda scan: with_third_label(scan, np.s_[:2]), "if 3 marks the surface"),
        (lambda scan: with_third_label(scan, np.s_[:8, :20]), "if 3 marks the surface"),
        (lambda scan: paint(scan, 0, 255), "needs two labels"),
        (lambda scan: scan.stack, "more than three labels"),
        (lambda scan: paint(scan)[::3], "--every"),
        (lambda scan: paint(scan)[22], "one slice of labels"),
        (lambda scan: scan.dej[:100], "100×250, but the stack is"),
        (lambda scan: scan.dej * 1000, "must be in µm"),
    ],
)
def test_an_ambiguous_truth_is_refused(dark, make, cause):
    with pytest.raises(InputError, match=cause):
        truth_of(dark, make(dark))


def test_scores_of_a_case_worked_by_hand():
    true = np.float32([[4.5, 4.5, np.nan, 4.5]])
    dej = np.float32([[4.5, 7.5, 2.0, np.nan]])
    found = rcm.Truth(dej, dej - 1, dej + 1)
    scores = rcm.evaluate_dej(found, rcm.Truth(true, true, true), slices=10, z_step=1)
    assert scores == pytest.approx(
        {
            "mean_error_um": 1.5,
            "sd_error_um": 1.5,
            "epidermis_mean_error_um": 1.5,
            "epidermis_sd_error_um": 0.5,
            "dermis_mean_error_um": 2.5,
            "dermis_sd_error_um": 1.5,
            "bias_um": 1.5,
            "answered": 2 / 3,
            "epidermis_misclassified": 0,
            "dermis_misclassified": 2 / 10,
            "misclassified": 3 / 20,
        }
    )


def test_agreement_equals_scikit_learn(dark):
    other = replace(dark, dej=dark.dej.T + 2)
    found = rcm.agreement(truth_of(dark, dark.dej), truth_of(dark, other.dej), 36, dark.z_step)
    kappa = cohen_kappa_score(paint(dark).ravel(), paint(other).ravel())
    assert found["kappa"] == pytest.approx(kappa, abs=1e-5)
    assert found["mean_distance_um"] == pytest.approx(np.abs(dark.dej - other.dej).mean(), 1e-5)


def test_selection_passes_over_copies_and_constants():
    rng = np.random.default_rng(0)
    best, second, noise = rng.normal(size=(3, 5000))
    covariance = np.cov([noise, best, best + 0.05 * noise, second, 0 * noise])
    assert select_relevant(covariance, np.array([0, 1.0, 0.99, 0.6, 0]), 2) == [1, 3]


def example(scan, offset=0.0, device="auto"):
    truth = truth_of(scan, scan.dej + offset)
    return rcm.prepare_example(scan.stack, truth, scan.pixel_size, scan.z_step, device)


@pytest.fixture(scope="module")
def training():
    """Two fair stacks from a lab that draws its line 5 µm deeper."""
    return train_model([example(small_scan("fair", seed), 5) for seed in (1, 2)])


def test_training_learns_where_the_labeller_draws_the_line(training, fair, dark):
    assert (training.left_out[:, 0] < 0.6 * training.untrained[:, 0]).all()
    for unseen in (fair, dark):
        result = rcm.locate_dej(unseen.stack, 1, 2, model=training.model)
        assert mean_error(result, unseen.dej + 5) < 2.5


def test_terms_that_do_not_help_stacks_that_are_left_out_are_not_kept(training, fair):
    assert (training.model.features, training.model.level_um > 4) == ((), True)
    own = [small_scan("dark", seed) for seed in (0, 1)]
    truths = [truth_of(scan, locate(scan).dej) for scan in own]
    pairs = zip(own, truths, strict=True)
    nothing = train_model([rcm.prepare_example(scan.stack, truth, 1, 2) for scan, truth in pairs])
    assert locate(fair, model=nothing.model) == locate(fair)


def test_a_left_out_stack_plays_no_part_in_its_own_score():
    first, second = example(small_scan("fair", 1)), example(small_scan("fair", 2), 8)
    assert (train_model([first, second]).left_out[:, 0] > 6).all()


@pytest.mark.parametrize("checked_by_cues", [True, False])
def test_a_model_still_finds_no_junction_where_there_is_none(training, fair, checked_by_cues):
    model = replace(training.model, checked_by_cues=checked_by_cues)
    assert rcm.locate_dej(fair.stack, 1, 2, model=model).coverage > 0.9
    noise = np.random.default_rng(0).integers(0, 256, (30, 250, 250), np.uint8)
    for stack in (noise, small_scan("fair", start=95.0, slices=18).stack):
        assert rcm.locate_dej(stack, 1, 2, model=model).coverage == 0


@pytest.mark.parametrize(
    "damage", [{"weights": [1.0]}, {"features": ["tone"] * 12}, {"level_um": None}, {"weights": 3}]
)
def test_a_damaged_model_is_refused(training, damage):
    assert rcm.DEJModel.from_dict(training.model.to_dict()) == training.model
    with pytest.raises(InputError, match="train it again"):
        rcm.DEJModel.from_dict(training.model.to_dict() | damage)


def test_training_and_models_run_on_the_gpu(cupy, fair):
    model = train_model([example(small_scan("fair", 1), device="gpu")]).model
    cpu, gpu = (rcm.locate_dej(fair.stack, 1, 2, device, model=model) for device in ("cpu", "gpu"))
    assert mean_error(gpu, cpu.dej) < 0.25
    assert mean_error(gpu, fair.dej) < 3


def slice_labels(scan):
    shares = [np.mean(scan.dej < index * scan.z_step) for index in range(len(scan.stack))]
    strata = np.array(["epidermis", "junction", "dermis"])[np.digitize(shares, (0.05, 0.95))]
    return rcm.SliceLabels(dict(enumerate(strata.tolist())))


@pytest.mark.parametrize(
    ("label", "tolerance"),
    [
        (lambda scan: truth_of(scan, scan.dej), 2),
        (lambda scan: rcm.MarkedTruth(marks_on(scan)), 3),
        (slice_labels, 3),
    ],
    ids=["depth map", "marks", "slices"],
)
def test_a_model_replaces_cues_that_fail_on_its_stacks(label, tolerance):
    own, other = unlike_skin(), unlike_skin(1)
    model = train_model([rcm.prepare_example(own.stack, label(own), 1, 2)]).model
    assert not model.checked_by_cues
    for scan in (own, other):
        result = locate(scan, model=model)
        assert answered(result, scan.dej) > 0.9
        assert mean_error(result, scan.dej) < tolerance
    above = other.stack[: int(other.dej.min() / other.z_step)]
    assert locate(other, above, model=model).quality == "none"


def test_sparse_scores_of_cases_worked_by_hand():
    dej = np.tile(np.linspace(10, 20, 101), (20, 1))
    dej[0] = np.nan
    shifts = np.zeros((16, 2))
    shifts[5:] = 0, 10
    marks = rcm.MarkedTruth(np.array([(4.0, 5, 0), (10, 5, 60), (6, 0, 50)]))
    assert rcm.evaluate_sparse(dej, marks, shifts, z_step=2) == pytest.approx(
        {"mean_error_um": 3.5, "sd_error_um": 1.5, "bias_um": -1.5, "answered": 2 / 3}
    )
    strata = {0: "corneum", 6: "epidermis", 7: "junction", 9: "junction", 10: "dermis"}
    scores = rcm.evaluate_sparse(dej, rcm.SliceLabels(strata), shifts, z_step=2)
    assert (scores["bias_um"], scores["slices_misclassified"]) == pytest.approx((-1, 1 / 5))
    edges = scores["epidermis_mean_error_um"], scores["dermis_mean_error_um"]
    assert edges == pytest.approx((2.5, 0.5))


@pytest.mark.parametrize(
    ("strata", "cause"),
    [
        ({0: "epidermis", 5: "junction"}, "one of dermis"),
        ({0: "dermis", 5: "epidermis"}, "count slices from the top"),
        ({0: "epidermis", 5: "fat"}, "not 'fat'"),
    ],
)
def test_slice_labels_that_place_no_junction_are_refused(strata, cause):
    with pytest.raises(InputError, match=cause):
        rcm.SliceLabels(strata)
