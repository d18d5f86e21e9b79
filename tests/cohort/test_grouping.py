"""Which images stay together, for tables and folders as clinics really keep them."""

import numpy as np
import pandas as pd
import pytest

from gpuskin.cohort.grouping import find_groups, other_columns
from gpuskin.cohort.labels import read_labels
from gpuskin.cohort.scoring import class_names
from gpuskin.errors import InputError
from gpuskin.io.notes import noting
from gpuskin.io.tables import FeatureTable
from gpuskin.learn.groups import identical_rows
from tests.support.cli import gpuskin, summary_of

ROWS = np.arange(48)
PATIENT, LESION = ROWS // 4, ROWS // 2
DX = np.array(["nevus", "melanoma"])[PATIENT % 2]
SURNAMES = np.array(list("abcdefghijkl"), object) + "son"
# Features that tell the patients apart, and the lesions of a patient much less.
_RANDOM = np.random.default_rng(0)
ALIKE = _RANDOM.normal(size=(12, 30))[PATIENT] + 0.7 * _RANDOM.normal(size=(48, 30))
UNRELATED = _RANDOM.normal(size=(48, 30))


@pytest.fixture
def grouped(tmp_path):
    def group(columns=(), path="{row}", group=None, dx=DX, values=UNRELATED, **parts):
        parts |= {"row": [f"x{row}" for row in ROWS], "p": PATIENT, "dx": dx}
        images = [path.format(**{key: one[row] for key, one in parts.items()}) for row in ROWS]
        pd.DataFrame({"image": images, "dx": dx, **dict(columns)}).to_csv(
            tmp_path / "t.csv", encoding="utf-8-sig"
        )
        with noting() as notes:
            labels = read_labels(tmp_path / "t.csv", images, ["dx"])
            table = FeatureTable(images, [f"f{n}" for n in range(30)], values)[labels.rows]
            found = find_groups(labels, group, table)
        return pd.factorize(found.groups)[0].tolist(), found.figures["grouped_by"], notes.warnings

    return group


HEADERS = """patient, Patient ID, PatientID, patientid, patient_no., Pat.-Nr., Patienten-ID, Pt #,
    subject, SUBJID, usubjid, participant_code, MRN, PID, NHS number, Hospital No, record_id,
    Study ID, case, Case No., ID, Surname, Patient name, anonymised patient id, ID de paciente,
    N° patient, lesion_id, Läsion, Lesion No, mole id, 患者ID, Номер пациента, Nº Historia"""


@pytest.mark.parametrize("header", [header.strip() for header in HEADERS.split(",")])
def test_a_column_that_names_patients_or_lesions(grouped, header):
    assert grouped({header: PATIENT + 1})[:2] == (PATIENT.tolist(), f"the column {header}")


def test_cells_that_name_patients_under_any_header(grouped):
    assert grouped({"Kürzel": [f"P{p:03}" for p in PATIENT]})[0] == PATIENT.tolist()
    assert grouped({"patient in PACS": [f"AB{p}" for p in PATIENT]})[0] == PATIENT.tolist()


@pytest.mark.parametrize(
    "layout",
    [
        {"columns": {"Akte": PATIENT * 7, "Zimmer": ROWS % 8}},
        {"columns": {"Фамилия": SURNAMES[PATIENT]}},
        {"columns": {"lesion_id": np.where(ROWS % 4, None, PATIENT)}},
        {"columns": {"lesion_id": LESION, "Akte": PATIENT}},
        {"path": "{p:03}_{row}"},
        {"path": "{name}-{row}", "name": SURNAMES[PATIENT]},
        {"path": "derm_2024_01_05_{row}_{name}", "name": SURNAMES[PATIENT]},
        {"path": "{name} {dx}/{row}", "name": SURNAMES[PATIENT]},
        {"columns": {"patient": [f"{row // 4}-{row % 4}" for row in ROWS]}},
        {"columns": {"date": [f"2024-01-{p + 1:02}" for p in PATIENT]}},
    ],
)
def test_look_alike_images_reveal_an_identifier_of_any_name(grouped, layout):
    groups, _, (warning,) = grouped(values=ALIKE, **layout)
    assert groups == PATIENT.tolist() and "look alike" in warning


def test_a_slight_likeness_is_enough_where_each_value_has_one_diagnosis(grouped, monkeypatch):
    slight = ALIKE + 1.8 * UNRELATED
    assert grouped({"Akte": PATIENT}, values=slight, dx=DX[4 * ROWS % 8])[1] == "none"
    monkeypatch.setattr("gpuskin.cohort.identifiers.PATIENTS_IMAGES", 3)
    assert grouped({"Akte": PATIENT}, values=slight)[0] == PATIENT.tolist()
    for finer in (
        [f"{name} {dx}" for name, dx in zip(SURNAMES[PATIENT], DX, strict=True)],
        np.where(DX == "nevus", 0, LESION),
    ):
        assert grouped({"Akte": finer}, values=slight)[1] == "none"


@pytest.mark.parametrize(
    "spellings",
    [
        ("P{}", "{:03}", "Patient {}", " p-{} "),
        ("McAb {}", "MCAB{}", "mc ab{}", "M C-AB {}"),
        ("943 476 {:03}", "943476{:03}", "943-476-{:03}", "943476 {:03}"),
    ],
)
def test_one_identifier_in_several_spellings(grouped, spellings):
    cells = [spellings[row % 4].format(row // 4) for row in ROWS]
    assert grouped({"patient": cells})[0] == PATIENT.tolist()


def test_likeness_is_not_mistaken_for_an_identifier(grouped):
    assert grouped({"Akte": PATIENT})[1] == "none"
    traits = {"Alter": 30 + PATIENT, "site": PATIENT, "Typ": PATIENT % 3, "Zimmer": ROWS % 8}
    traits["Größe"] = (3 * ALIKE[:, 0]).round()
    assert grouped(traits, values=ALIKE)[1:] == ("none", [])
    assert grouped({"Akte": PATIENT}, values=ALIKE, group="image")[1] == "none"


def test_pseudonyms_and_a_patient_with_most_of_the_images(grouped):
    assert grouped({"patient": [f"anonym_{p}" for p in PATIENT]})[0] == PATIENT.tolist()
    uneven = (LESION - 7).clip(min=0)
    assert grouped({"MRN": uneven})[0] == uneven.tolist()


def test_a_hospital_is_not_taken_for_a_patient(grouped, monkeypatch):
    assert grouped({"patient": PATIENT, "hospital_id": PATIENT % 6})[0] == PATIENT.tolist()
    monkeypatch.setattr("gpuskin.cohort.identifiers.PATIENTS_IMAGES", 5)
    assert grouped({"hospital_id": PATIENT % 6})[1] == "none"


def test_a_lesion_id_for_only_some_images_is_not_merged_cells(grouped):
    for group in None, "lesion_id":
        assert grouped({"lesion_id": np.where(ROWS % 3, None, ROWS)}, group=group)[0] == [*ROWS]


def test_columns_that_only_describe_patients_group_nothing(grouped):
    columns = {
        "patient_age": 30 + PATIENT,
        "patient birth year": 1950 + PATIENT,
        "Patient sex": np.array(["f", "m"])[LESION % 2],
        "lesion": SURNAMES[PATIENT],
        "lesion size": [f"{p}mm" for p in PATIENT],
        "lesion_type_code": PATIENT,
        "number of lesions": PATIENT,
        "moles": PATIENT,
        "case": PATIENT % 2,
        "PT": [f"T{p % 3}" for p in PATIENT],
        "clinic_id": PATIENT % 6,
    }
    assert grouped(columns)[:2] == (ROWS.tolist(), "none")


@pytest.mark.parametrize("header", ["patient", "ID"])
def test_lesions_that_are_numbered_within_each_patient(grouped, header):
    assert grouped({"lesion": ROWS % 4 + 1, header: PATIENT})[0] == PATIENT.tolist()
    assert grouped({"lesion_id": LESION, header: PATIENT})[0] == PATIENT.tolist()


def test_several_columns_fill_each_others_gaps(grouped):
    patients = ["unknown" if row < 8 else f"P-{row // 4:0{1 + row % 2}}" for row in ROWS]
    groups, by, warnings = grouped({"patient": patients, "lesion_id": [None, None, *LESION[2:]]})
    assert groups[:12] == [0, 1, 2, 2, 3, 3, 4, 4, 5, 5, 5, 5]
    assert by == "the column patient and the column lesion_id" and "2 of 48" in warnings[0]


def test_merged_cells_name_a_patient_only_once(grouped):
    cells = np.where(ROWS % 4, None, SURNAMES[PATIENT])
    assert grouped({"patient": cells})[0] == PATIENT.tolist()
    assert grouped({"patient": cells}, dx=["", *DX[1:]])[0] == PATIENT[1:].tolist()
    cells[-4] = cells[0]
    assert grouped({"patient": cells})[0] == (PATIENT % 11).tolist()


def test_the_flag_overrides_what_is_found(grouped):
    columns = {"patient": PATIENT, "lesion": LESION}
    groups, _, (warning,) = grouped(columns, group="Lesion")
    assert groups == LESION.tolist() and "divides the images of one patient" in warning
    for group in "none", "image":
        assert grouped(columns, group=group)[0] == ROWS.tolist()
    with pytest.raises(InputError, match="has no column ward"):
        grouped(columns, group="ward")


PARTS = {
    "name": SURNAMES[PATIENT],
    "town": np.array(["graz", "wien"])[ROWS % 2],
    "half": ROWS % 2 + 1,
    "depth": np.where(PATIENT < 8, "", "2024/old/"),
    "letter": np.array(list("abcd"))[PATIENT % 4],
    "some_in_class": np.where(PATIENT % 3, np.char.add(DX, "/"), ""),
    "some_in_town": np.where(PATIENT < 8, "", "graz/2023/"),
    "site": np.array(["head", "back", "left arm", "foot"])[ROWS % 4],
    "one_by_site": np.where(PATIENT, "", np.array(["head/", "back/", "2/", "3/"])[ROWS % 4]),
    "initials": np.array(["AK", *SURNAMES[1:]])[PATIENT],
}


@pytest.mark.parametrize(
    "path",
    [
        "p{p}/{row}",
        "Patient {name}/{row}",
        "{name}/{row}",
        "{p:04}/left/{row}",
        "{dx}/{name}/{row}",
        "{town}/subject_{p}/{row}",
        "visit{half}/{name}/{row}",
        "PAT_{p}_{row}",
        "2024-patient{p}-{row}",
        "{dx}_{p}/{row}",
        "HAM_{p:07}/{row}",
        "{depth}p{p}/{row}",
        "{some_in_class}{name}/{row}",
        "{some_in_town}{name}/{row}",
        "{initials}/{row}",
        "{name}/{one_by_site}{row}",
        "case{p}_{row}",
    ],
)
def test_folders_that_are_patients(grouped, path):
    assert grouped(path=path, **PARTS)[0] == PATIENT.tolist()


@pytest.mark.parametrize(
    "path",
    [
        "{dx}/{row}",
        "{town}/{row}",
        "clinic_{letter}/{row}",
        "{town}/{dx}/{row}",
        "{site}/{row}",
        "{row}/a",
    ],
)
def test_folders_that_are_no_patients(grouped, path):
    assert grouped(path=path, **PARTS)[:2] == (ROWS.tolist(), "none")


def test_patients_numbered_within_a_clinic_may_have_several_classes(grouped):
    mixed = np.array(["nevus", "melanoma"])[ROWS % 2]
    assert grouped(path="site1-{p:03}/{row}", dx=mixed)[0] == PATIENT.tolist()
    assert grouped(path="site{p}/{row}", dx=mixed)[1] == "none"


def test_one_odd_file_name_does_not_hide_the_others_patients(grouped):
    stems = [f"P{row // 4}" + f"_{row}" * bool(row % 4) for row in ROWS[:-1]]
    assert grouped(path="{stem}", stem=[*stems, "extra"])[0] == [*PATIENT[:-1], 12]


def test_folders_that_could_be_either(grouped):
    layout = {"path": "{town}/{letter}/{row}", **PARTS}
    with pytest.raises(InputError, match=r"a, b, c .* could be patients.* --group folder2 if"):
        grouped(**layout)
    assert grouped(group="folder2", **layout)[0] == (PATIENT % 4).tolist()
    assert grouped({"centre": PARTS["letter"]}, **layout)[1] == "none"
    assert grouped({"patient": PATIENT}, **layout)[0] == PATIENT.tolist()


def test_identical_rows_are_copies_unless_they_are_coarse():
    values = np.random.default_rng(0).normal(size=(4, 30))
    values[0, 3], values[3] = np.nan, values[2].round()
    values[1], values[2] = values[0], values[3]
    assert identical_rows(values).T.tolist() == [[0, 0], [1, 0]]


@pytest.mark.parametrize(
    ("named_in", "header"), [("labels", "Patient No"), ("features", "MRN"), ("features", "Akte")]
)
def test_random_labels_give_chance_without_the_flag(tmp_path, named_in, header):
    random, patient = np.random.default_rng(0), np.arange(120) // 4
    values = random.normal(size=(30, 30))[patient] + 0.5 * random.normal(size=(120, 30))
    tables = {
        "features": pd.DataFrame(values).add_prefix("f"),
        "labels": pd.DataFrame(
            {"mel": np.where(patient < 15, "X", ""), "nv": 1.0 * (patient >= 15)}
        ),
    }
    tables[named_in][header] = (
        patient if header != "Akte" else np.char.add("k", patient.astype(str))
    )
    for name, table in tables.items():
        table.rename(index="x{}".format).to_csv(tmp_path / f"{name}.csv", index_label="image")
    options = (
        "--labels",
        tmp_path / "labels.csv",
        "--target",
        "mel",
        "--target",
        "nv",
        "--no-report",
    )
    outcome = gpuskin(
        "lesion", "train", tmp_path / "features.csv", *options, "-o", tmp_path / "out"
    )
    summary = summary_of(tmp_path / "out")
    assert f"grouped_by: the column {header}" in outcome.out
    assert (summary["groups"], summary["classes"]) == (30, {"mel": 60, "nv": 60})
    assert summary["auc"] < 0.75 and summary["features_used"] == 30


def test_images_that_are_named_like_decimals_keep_their_patients(tmp_path):
    (path := tmp_path / "t.csv").write_text("image,patient,colours,f\n1.1,A,2,0.5\n1.2,A,3,0.7\n")
    assert other_columns(path, ["1.1", "1.2"], None)["patient"] == ["A", "A"]


def test_scoring_warns_of_the_training_sets_patients_and_images(tmp_path):
    table = pd.DataFrame(ALIKE[:, :4]).add_prefix("f").assign(dx=DX, patient=PATIENT)
    table = table.rename(index="x{}".format).rename_axis("image")
    trained = (PATIENT < 8) & (ROWS % 4 > 0)

    def warnings(command, rows, *options):
        rows.to_csv(path := tmp_path / f"{command}.csv")
        labels = "--labels", path, "--target", "dx", "--no-report", "--overwrite"
        gpuskin("lesion", command, path, *labels, *options, "-o", tmp_path / command)
        return " ".join(summary_of(tmp_path / command)["warnings"])

    warnings("train", table[trained])
    model = "--model", tmp_path / "train/model.json"
    assert "patients of x0, x4, x8" in warnings("classify", table[~trained], *model)
    assert "flatter" not in warnings("classify", table[PATIENT >= 8], *model)
    assert "patients of x1, x2, x3, x5" in warnings("classify", table, *model, "--group", "image")
    (tmp_path / "train/groups.csv").write_text("name,arm\nx0,1\n")
    assert "flatter" not in warnings("classify", table[~trained], *model)


@pytest.mark.parametrize(
    ("row", "complaint"), [("1,x", "marks a as each of mel, nv"), ("0.5,0", "has '0.5' for mel")]
)
def test_a_column_for_each_class_must_mark_one(tmp_path, row, complaint):
    (path := tmp_path / "t.csv").write_text(f"image,mel,nv\na,{row}\nb,0,0\nc,,yes\n")
    labels = read_labels(path, ["b", "c"], ["mel", "nv"])
    assert (labels.classes, labels.unlabelled) == (["nv"], ["b"])
    with pytest.raises(InputError, match=f"line 2 {complaint}"):
        read_labels(path, ["a"], ["mel", "nv"])


@pytest.mark.parametrize(
    ("classes", "target", "names"),
    [
        (["False", "True"], "is_malignant", ["not malignant", "malignant"]),
        (["1", "2", "3"], "grade", ["grade 1", "grade 2", "grade 3"]),
        (["0", "1"], None, ["class 0", "class 1"]),
        (["mel", "nv"], "dx", ["mel", "nv"]),
    ],
)
def test_what_a_page_calls_the_classes(classes, target, names):
    assert list(class_names(classes, target).values()) == names
