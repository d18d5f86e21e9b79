from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from gpuskin.comparison import Scans, compare_groups, holm
from tests.support.browser import downloaded
from tests.support.cli import gpuskin, summary_of

MEASURES = ["epidermal_thickness_um", "basal_contrast"]


def study(paired=True, seed=0):
    """A table as `rcm dej` writes it: three arms and visits, with repeats and visits missing."""
    rng, rows = np.random.default_rng(seed), []
    for subject in range(12):
        own = rng.normal(0, 6)
        for arm in ("vehicle", "serum", "cream"):
            for day in (0, 28, 112):
                for repeat in range(rng.choice(4, p=(0.08, 0.2, 0.3, 0.42))):
                    name = f"{subject:02}" if paired else f"{arm}-{subject}"
                    thickness = rng.normal(60 + own + (arm == "serum") * day / 28, 2)
                    contrast = rng.normal(1.2, 0.1) if rng.random() > 0.2 else None
                    front = (
                        f"{name}/{arm}/D{day}/{repeat}",
                        "ok",
                        "",
                        name,
                        arm,
                        f"D{day}",
                        30 + subject,
                    )
                    figures = "good", "fair", thickness, contrast, rng.uniform(0, 180), 0.5
                    rows.append([*front, *figures, ""])
    front = "input", "status", "error", "subject", "arm", "visit", "age"
    figures = "quality", "skin", *MEASURES, "collagen_direction_deg", "z_step_um"
    return pd.DataFrame(rows, columns=[*front, *figures, "warnings"])


@pytest.fixture
def compare(tmp_path):
    def run(table, *options, report=False, **saving):
        table.to_csv(tmp_path / "results.csv", index=False, **saving)
        design = "--subject", "subject", "--by", "arm", "--reference", "vehicle"
        options += () if report else ("--no-report",)
        return gpuskin(
            "compare", tmp_path / "results.csv", *design, *options, "-o", tmp_path / "out"
        )

    return run


@pytest.mark.parametrize("paired", [True, False])
@pytest.mark.parametrize("baseline", [True, False])
def test_it_equals_scipy_on_the_subjects_means(compare, tmp_path, paired, baseline):
    table = study(paired)
    options = ("--baseline", "visit=D0") if baseline else ("--where", "visit=D28")
    assert compare(table, *options).status == 0
    found = pd.read_csv(tmp_path / "out/comparison.csv")
    assert list(found.measure.unique()) == MEASURES and len(found) == (8 if baseline else 4)
    for row in found.itertuples():
        means = table.pivot_table(row.measure, "subject", ["visit", "arm"])
        values = means[row.visit] - means["D0"] if baseline else means["D28"]
        sides = values[[row.group, "vehicle"]]
        group, reference = (
            side.dropna() for _, side in (sides.dropna() if paired else sides).items()
        )
        test = (
            stats.ttest_rel(group, reference)
            if paired
            else stats.ttest_ind(group, reference, equal_var=False)
        )
        expected = group.mean() - reference.mean(), *test.confidence_interval(), test.pvalue
        assert (row.difference, row.low, row.high, row.p) == pytest.approx(expected, rel=1e-6)
        assert row.subjects == len(group) + len(reference) * (not paired)
    assert found.p_holm.min() == pytest.approx(min(len(found) * found.p.min(), 1), rel=1e-5)


def test_holm_steps_down_and_never_falls():
    corrected = holm(np.array([0.04, np.nan, 0.01, 0.03, 0.6, 0.005]))
    np.testing.assert_allclose(corrected, [0.09, np.nan, 0.04, 0.09, 0.6, 0.025])


@pytest.mark.parametrize("paired", [True, False])
def test_with_no_effect_a_twentieth_of_p_values_are_under_five_hundredths(paired):
    rng, measures = np.random.default_rng(0), 500
    places = np.argwhere(rng.random((12, 2, 2, 4)) < 0.75)[:, :3]
    places = places if paired else places[places[:, 0] % 2 == places[:, 1]]
    own = rng.normal(0, 3, (12, 1, 1, measures)) + rng.normal(0, 2, (12, 2, 2, measures))
    values = own[tuple(places.T)] + rng.normal(size=(len(places), measures))
    scans = Scans(places, values, [""] * measures, "abcdefghijkl", "AB", "01")
    assert 0.025 < np.mean([effect.p < 0.05 for effect in compare_groups(scans)]) < 0.075


def test_subjects_and_repeatability(compare, tmp_path):
    # Shrout and Fleiss (1979), table 2, have an ICC(1,1) of 0.17 and a mean square within of 6.26.
    ratings = [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]]
    arms = "vehicle", "serum"
    rows = [(f"0{n}", arms[n % 2], one) for n, own in enumerate(ratings) for one in own]
    assert compare(pd.DataFrame(rows, columns=["subject", "arm", "grade"])).status == 0
    repeats = pd.read_csv(tmp_path / "out/repeatability.csv").iloc[0]
    assert (repeats.icc, repeats.repeat_sd**2) == pytest.approx((0.17, 6.26), abs=0.005)
    subjects = pd.read_csv(tmp_path / "out/subjects.csv", dtype={"subject": str})
    assert subjects.grade.tolist() == np.mean(ratings, axis=1).tolist()
    assert subjects.subject[0] == "00" and set(subjects.scans) == {4}


def test_rows_without_figures_are_left_out_and_counted(compare, tmp_path):
    table = study()
    compare(table.drop(range(7)), "--baseline", "visit=D0")
    expected = (tmp_path / "out/comparison.csv").read_text()
    table.loc[:6, MEASURES] = 1e6
    table.loc[:4, "status"] = "failed", "failed", "stale", "excluded", "excluded"
    table.loc[5, "quality"], table.loc[6, "arm"], table.loc[7:9, "quality"] = "none", "", "check"
    run = compare(table, "--baseline", "visit=D0")
    assert (tmp_path / "out/comparison.csv").read_text() == expected
    assert "2 failed, 1 stale, 2 excluded, 1 no junction, 1 with no arm" in run.out
    assert summary_of(tmp_path / "out")["check_rows_used"] == 3


def test_a_group_that_has_only_failed_rows_is_named(compare):
    table = study()
    table.loc[table.arm == "serum", "status"] = "failed"
    assert "no row can be used for arm serum" in compare(table).err
    run = compare(table, "--reference", "serum")
    assert run.status and f"is serum can be used: {sum(table.arm == 'serum')} failed" in run.err


def test_a_table_that_was_made_by_hand_has_its_measures_found(compare, tmp_path):
    table = study().assign(day=lambda rows: rows.visit.str[1:], centre=2, tewl="9 g/h")
    columns = ["input", "status", "error", "subject", "arm", "day", "centre", "tewl", *MEASURES]
    run = compare(table[[*columns, "quality"]], "--where", "centre=2")
    assert "differ in day (0, 28, 112)" in run.err
    assert list(pd.read_csv(tmp_path / "out/comparison.csv").measure.unique()) == MEASURES
    assert "tewl" in summary_of(tmp_path / "out")["other_columns"]


def test_a_spreadsheets_numbering_exclusions_and_signs_are_understood(compare, tmp_path):
    table = study()[["subject", "arm", "visit", *MEASURES]].query("visit == 'D0'")
    compare(table[3:].query("arm != 'cream'"), "--measure", MEASURES[0])
    expected = pd.read_csv(tmp_path / "out/comparison.csv").p.tolist()
    table = table.replace({"vehicle": "-", "serum": "+"}).reset_index(names="Unnamed: 0")
    table = table.assign(Exclude=["x", "1", "motion", *["no"] * (len(table) - 3)], **{"Lab ID": 7})
    options = "--reference", "-", "--where", "arm=-", "--where", "arm=+"
    run = compare(table, *options, "--measure", MEASURES[0])
    assert pd.read_csv(tmp_path / "out/comparison.csv").p.tolist() == expected
    assert "differ" not in run.err and compare(table, *options).status == 0
    assert pd.read_csv(tmp_path / "out/comparison.csv").measure.tolist() == MEASURES


def test_doubtful_masks_are_counted_and_their_quality_is_no_measure(compare, tmp_path):
    table = study().iloc[:, :7].assign(mask_quality=lambda rows: rows.index / 500)
    table = table.assign(irregularity=np.sin(table.index), to_check=(table.index < 5).astype(int))
    assert "check_rows_used: 5" in compare(table).out
    assert set(pd.read_csv(tmp_path / "out/comparison.csv").measure) == {"irregularity"}


def test_a_french_spreadsheet_gives_the_same(compare, tmp_path):
    results = []
    for saving in ({}, {"sep": ";", "decimal": ",", "encoding": "utf-16"}):
        assert compare(study(), "--baseline", "Visit = d0", **saving).status == 0
        results.append((tmp_path / "out/comparison.csv").read_text())
    assert results[0] == results[1]


@pytest.mark.parametrize(("shared", "status"), [(6, 0), (5, 1), (1, 1)])
def test_a_design_that_is_neither_paired_nor_unpaired_is_refused(compare, tmp_path, shared, status):
    table = study().query("arm != 'cream'")
    assert compare(table).status == 0
    run = compare(
        table[(table.arm == "vehicle") | (table.subject.astype(int) < shared)], report=True
    )
    assert run.status == status and ("subjects.csv" in run.err) == bool(status)
    assert len(pd.read_csv(tmp_path / "out/subjects.csv")) == 12 + shared
    assert (tmp_path / "out/comparison.csv").exists() != bool(status)


def test_visits_that_are_averaged_are_named(compare):
    assert "differ in visit (D0, D28, D112)" in compare(study()).err
    assert "differ" not in compare(study(), "--baseline", "visit=D0").err


def test_a_measure_that_cannot_be_tested_has_no_p(compare, tmp_path):
    table = study().assign(level=0.1, rare=lambda rows: np.where(rows.subject == "03", 1, np.nan))
    assert (
        compare(table, "--measure", "level", "--measure", "rare", "--measure", MEASURES[0]).status
        == 0
    )
    found = pd.read_csv(tmp_path / "out/comparison.csv")
    assert found.p.isna().tolist() == [True] * 4 + [False] * 2
    assert found.p_holm.min() == pytest.approx(2 * found.p.min(), rel=1e-5)


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        ({}, ("--reference", "placebo"), "choose one of cream, serum, vehicle"),
        ({}, ("--baseline", "visit=D1"), "choose one of D0, D28, D112"),
        ({}, ("--baseline", "visit"), "such as visit=D0"),
        ({}, ("--baseline", "arm=serum"), "different columns"),
        ({}, ("--by", "group"), "has no column group"),
        ({}, ("--measure", "collagen_direction_deg"), "wraps round"),
        ({}, ("--where", "arm=vehicle"), "nothing to compare"),
        ({}, ("--where", "subject=01"), "two subjects"),
        ({"arm": "Vehicle"}, (), "'Vehicle' on line 2"),
        ({"subject": "1"}, (), "'1' on line 2 but '01'"),
        ({"subject": "Mean"}, (), "rows that summarise"),
        ({"basal_contrast": "1.2x"}, (), "line 2 has '1.2x'"),
    ],
)
def test_a_mistake_is_named(compare, change, options, cause):
    table = study().astype(object)
    for column, value in change.items():
        table.loc[0, column] = value
    run = compare(table, *options)
    assert run.status and cause in run.err


def test_the_figure_has_each_subject_and_keeps_names_as_text(compare, tmp_path, open_page):
    name = "$<img src=x onerror=alert(1)>$"
    table = study().query("arm != 'cream' and visit == 'D112'").replace("serum", "</svg>セ")
    assert (
        compare(table.rename(columns={MEASURES[0]: name}), "--measure", name, report=True).status
        == 0
    )
    pairs = pd.read_csv(tmp_path / "out/comparison.csv").subjects[0]
    page = open_page(tmp_path / "out/report.html")
    assert page.locator("img").count() == 0 and name in page.text_content("#effects")
    page.hover(".figures svg")
    svg = downloaded(page, "#save >> text=SVG").read_text(encoding="utf-8")
    assert svg.count(f">n = {pairs}<") == 2 and "&lt;/svg&gt;セ" in svg
    assert svg.count("stroke: #a8b0bd; stroke-width: 0.7") == pairs


def test_a_figure_has_long_names_in_full(compare, tmp_path, open_page):
    names = {"serum": "treatment with serum 1%", "cream": "W" * 30, "D28": "the first follow-up"}
    compare(study().replace(names), "--baseline", "visit=D0", "--measure", MEASURES[0], report=True)
    page = open_page(tmp_path / "out/report.html")
    texts = page.locator("svg text").all_text_contents()
    assert all(name.replace(" ", "") in "".join(texts).replace(" ", "") for name in names.values())
    frame, *boxes = page.eval_on_selector_all(
        "svg, svg text",
        """all => all.map(one => one.getBoundingClientRect())
                     .map(box => [box.x, box.y + 1, box.right, box.bottom - 1])""",
    )
    assert (np.min(boxes, 0)[:2] >= frame[:2]).all() and (np.max(boxes, 0)[2:] <= frame[2:]).all()
    for one, other in combinations(boxes, 2):
        assert (np.maximum(one, other)[:2] >= np.minimum(one, other)[2:]).any()
