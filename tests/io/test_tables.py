import datetime

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuskin.cohort.grouping import find_groups
from gpuskin.cohort.labels import read_labels
from gpuskin.errors import InputError
from gpuskin.io import sheets, tables
from gpuskin.io.notes import noting
from gpuskin.io.output import write_csv
from gpuskin.io.tables import read_features, read_loss

IMAGES = ["a.1", "b", "007", "é"]
LABELS = "image,dx,patient\na.1,mel,1\nb,nv,2\n007,mel,2\né,nv,3\n"
LOSS = "truth,mel,nv\nmel,0,2.5\nnv,1,0\n"
FEATURES = "image,size,hue\na,1.5,2\nb,-0.25,\n"
ANY_TABLE = {
    "clean": lambda text: text,
    "bom and crlf": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "excel's plain csv": lambda text: text.replace(",", ";").encode("cp1252"),
    "unicode text": lambda text: text.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "semicolons": lambda text: text.replace(",", ";").replace(".5", ",5").replace(".25", ",25"),
    "tabs": lambda text: text.replace(",", "\t"),
    "excel's hint": lambda text: "sep=;\n" + text.replace(",", ";"),
    "spaces": lambda text: text.replace(",", " , "),
    "quotes": lambda text: "".join(
        '"' + '","'.join(row.split(",")) + '"\n' for row in text.split()
    ),
    "title": lambda text: "Lesions; 2024,,\n,,\n" + text,
    "empty rows": lambda text: "\n" + text.replace("\n", "\n,,\n\n"),
    "empty columns": lambda text: "".join(f",{row},,\n" for row in text.split()),
    "total": lambda text: text + "Total,4,2\n",
    "header again": lambda text: text + text.split()[0],
}


@pytest.fixture
def saved(tmp_path):
    def save(text, name="table.csv"):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path / name

    return save


def assert_labels(path):
    labels = read_labels(path, IMAGES, ["dx"])
    assert [name.lower() for name in labels.classes] == ["mel", "nv", "mel", "nv"]
    assert len(set(labels.classes)) == 2
    assert (find_groups(labels, "patient").groups.tolist(), labels.unlabelled) == ([0, 1, 1, 2], [])


@pytest.mark.parametrize("form", ANY_TABLE)
def test_every_table_reads_the_same_however_it_was_saved(saved, form):
    assert_labels(saved(ANY_TABLE[form](LABELS)))
    assert read_loss(saved(ANY_TABLE[form](LOSS)), ["nv", "mel"]).tolist() == [[0, 1], [2.5, 0]]
    table = read_features(saved(ANY_TABLE[form](FEATURES)))
    assert (table.images, table.names) == (["a", "b"], ["size", "hue"])
    np.testing.assert_array_equal(table.values, [[1.5, 2], [-0.25, np.nan]])


@pytest.mark.parametrize(
    "text",
    [
        LABELS.upper(),
        LABELS.replace("é,nv", "é,nv."),
        LABELS.replace("007,mel,2", "7,Mel ,2.0"),
        LABELS.replace("007", '="007"'),
        LABELS.replace("a.1", "C:\\study\\a.1.JPG").replace("\nb", "\nimages/b.png"),
        LABELS.replace("é", "e\u0301"),
        LABELS + "b,NV,2\nother,bcc,\nTotal,4,\n",
        "dx\n" + LABELS,
        LABELS.replace("image", ""),
        "".join(f"{number or ''},{row}\n" for number, row in enumerate(LABELS.split())),
    ],
)
def test_labels_as_people_type_them(saved, text):
    assert_labels(saved(text))


def test_a_workbook_with_notes_before_the_table(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet()
    for row in (["Study"], [], *([None, *line.split(",")] for line in LABELS.split())):
        sheet.append([int(cell) if str(cell).isdecimal() else cell for cell in row])
    book.save(tmp_path / "labels.XLSX")
    assert_labels(tmp_path / "labels.XLSX")


def test_images_without_a_label_are_listed(saved):
    path = saved("image,dx\na.1,1.0\nb,N/A\né,1\n")
    labels = read_labels(path, IMAGES, [])
    assert (labels.rows, labels.classes, labels.unlabelled) == ([0, 3], ["1", "1"], ["b", "007"])


def test_namesakes_are_told_apart(saved):
    path = saved("image,dx\nleft/x.jpg,a\nright\\x,b\n01,c\n1,d\ny.png,e\ny.jpg,f\n")
    images = ["right/x", "left/x", "1", "01", "y.jpg", "y.png"]
    assert "".join(read_labels(path, images, ["dx"]).classes) == "badcfe"
    with pytest.raises(InputError, match="line 2 could mean right/x or left/x"):
        read_labels(saved("image,dx\nx,a\n"), images, ["dx"])


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (LABELS + "b,mel,2\n", "b is 'nv' on line 3 but 'mel' on line 6"),
        (
            LABELS.replace("dx", "diagnosis"),
            "no column dx; choose one of image, diagnosis, patient",
        ),
        (LABELS.replace("patient", "DX"), "column dx twice"),
        (LABELS.replace("b,nv", "b,nv, atypical"), "line 3 has more cells"),
        (LABELS.replace("b,nv", 'b,"nv'), "line 3 opens"),
        ("id,dx,patient\nz,mel,1\n", "no dx for any image"),
        (LABELS.encode("utf-16-le"), "save it as CSV UTF-8"),
        (LABELS.replace("b,nv", "b,=B2"), "line 3 has a formula with no value"),
        ("", "is empty"),
    ],
)
def test_doubtful_labels_are_refused_in_one_line(saved, text, complaint):
    with pytest.raises(InputError, match=rf"^\S*table\.csv: .*{complaint}.*$"):
        read_labels(saved(text), IMAGES, ["dx"])


@pytest.mark.parametrize(
    "text",
    [
        ",NV,bcc,Mel\nbcc,9,0,9\nMEL,2.5,9,0\nnv,0,9,1\n",
        '"mel" ,"nv"\n"mel",0,2.5\n"nv",1,0\n',
        "nv,mel,truth\n2.5,0,mel\n0,1,nv\n",
        ",decision,\ntruth,mel,nv\nmel,-,2.5\nnv,1,\n",
    ],
)
def test_a_loss_matrix_is_read_by_its_names(saved, text):
    assert read_loss(saved(text), ["mel", "nv"]).tolist() == [[0, 2.5], [1, 0]]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("0,1\n1,0\n", "no row names the classes mel, nv"),
        ("truth,mel,nv\nmel,0,1\n", "one row that begins with nv"),
        (LOSS.replace("2.5", "-1"), "line 2 has a cost"),
        (LOSS.replace("2.5", ""), "line 2 has a cost"),
        (LOSS.replace("2.5", "high"), "line 2 has 'high' for nv"),
        (LOSS.replace("2.5", '"1,000"'), "decimals or thousands"),
        ("truth;mel;nv\nmel;0;1.000\nnv;0,5;0\n", "decimals or thousands"),
        ("truth;mel;nv\nmel;0;1.000\nnv;1;0\n", "decimals or thousands"),
        ("truth,mel,nv\nmel,0,0\nnv,0,0\n", "no mistake costs anything"),
    ],
)
def test_a_doubtful_loss_is_refused(saved, text, complaint):
    with pytest.raises(InputError, match=complaint):
        read_loss(saved(text), ["mel", "nv"])


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (FEATURES + "a,1,1\n", "image a twice"),
        (FEATURES + "c,1", "line 4 is cut short"),
        (FEATURES + "c,1,inf\n", "line 4 has 'inf' for hue"),
        (FEATURES + ",1,1\n", "line 4 names no image"),
        ("size,hue\n1.5,2\n", "no column image"),
        ("age,size\n51,1.5\n34,2.5\n", "no column image"),
        (",case,size\n0,7,1.5\n1,4,2.5\n", "no column image"),
        ("image,size\na,3 mm\n", "line 2 has '3 mm' for size"),
        ("image,size\n", "holds no features"),
    ],
)
def test_broken_features_are_refused(saved, text, complaint):
    with pytest.raises(InputError, match=complaint):
        read_features(saved(text))


def test_a_column_of_remarks_is_left_out_and_named(saved):
    with noting() as notes:
        assert read_features(saved("image,remark,size\na,,1\nb,blurred,2\n")).names == ["size"]
    assert "left out remark" in notes.warnings[0]


def test_the_label_is_never_a_feature(saved):
    assert read_features(saved(FEATURES), without=["HUE", None]).names == ["size"]


@given(st.text('=+-@a1,;"é', min_size=1, max_size=6).filter(lambda name: name[:2] != '="'))
def test_any_name_comes_back_as_it_was_written(tmp_path_factory, name):
    path = tmp_path_factory.mktemp("table") / "features.csv"
    write_csv(path, ["image", "x", "y"], [[name, -1.5, 2]])
    table = read_features(path)
    assert (table.images, table.values.tolist()) == ([name], [[-1.5, 2]])


@pytest.mark.parametrize(
    "text",
    [
        "No.,image,dx\n1,2,b\n2,1,a\n",
        "dx,lesion_id,image_id\nb,1,2\na,2,1\n",
        "Patient,Bild,dx\n1,2.jpg,b\n2,1.jpg,a\n",
        "age,ID,dx\n1,2,b\n2,1,a\n",
        ",case,dx\n1,2,b\n2,1,a\n",
    ],
)
def test_the_images_column_may_stand_anywhere(saved, text):
    assert read_labels(saved(text), ["1", "2"], ["dx"]).classes == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("case,shot,dx\n1,2,b\n2,1,a\n", "column `image`"),
        ("age,Bild,dx\n1,x,b\n2,y,a\n", "column `image`"),
        ("No.,dx\n1,b\n2,a\n", "column `image`"),
        ("image_id,filename,dx\n1,2.jpg,b\n2,1.jpg,a\n", "could name the images"),
        ("before,after,dx\n1.jpg,2.jpg,b\n2.jpg,x.jpg,a\n", "could name the images"),
        ("No.,image,dx\n1,x,b\n2,y,a\n", "no dx"),
    ],
)
def test_numbers_that_fit_by_chance_name_no_image(saved, text, complaint):
    with pytest.raises(InputError, match=complaint):
        read_labels(saved(text), ["1", "2"], ["dx"])


@pytest.mark.parametrize(
    "error", ["#REF!", "#N/A", "#DIV/0!", "#NAME?", "#NV", "#¡VALOR!", "Err:502"]
)
def test_a_spreadsheets_error_is_no_label(saved, error):
    assert read_labels(saved(f"image,dx\na,#1\nb,{error}\n"), ["a", "b"], ["dx"]).unlabelled == [
        "b"
    ]


def test_a_formula_that_was_never_calculated_is_refused(tmp_path):
    book = openpyxl.Workbook()
    for row in (["image", "size"], ["a", 1], ["b", "=B2*2"]):
        book.active.append(row)
    book.save(tmp_path / "features.xlsx")
    with pytest.raises(InputError, match="line 3 has a formula with no value for size"):
        read_features(tmp_path / "features.xlsx")


@pytest.mark.parametrize(("name", "step"), [("Unnamed: 0", 7), ("", 7), ("case", 1)])
@pytest.mark.parametrize("image", ["image", "Bild"])
def test_row_numbers_are_no_feature(saved, name, step, image):
    rows = "".join(f"{step * i},x{i},{i * i}\n" for i in range(9))
    with noting():
        table = read_features(saved(f"{name},{image},size\n{rows}"))
    assert (table.names, table.images[:2]) == (["size"], ["x0", "x1"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_a_long_table_is_read_only_as_far_as_it_is_used(saved, monkeypatch, encoding):
    monkeypatch.setattr(tables, "CHUNK_ROWS", 40)
    monkeypatch.setattr(sheets, "SAMPLE_BYTES", 101)
    text = "image,size\n" + "".join(f"é{i},{i / 2}\n" for i in range(100)) + "z,broken\n"
    chunks = tables.feature_chunks(saved(text.encode(encoding)))
    next(chunks)
    second = next(chunks)
    assert (second.images[0], second.values[:, 0].tolist()) == (
        "é40",
        [i / 2 for i in range(40, 80)],
    )
    with pytest.raises(InputError, match="line 102 has 'broken'"):
        next(chunks)


def test_points_as_fiji_saves_them(saved):
    table = sheets.read_table(saved(" ,Area,X,Y,Slice\n1,0,12.5,40,3\n2,0,7,,4\n"))
    points = table.numbers([table.find("z", "slice"), table.column("y")])
    np.testing.assert_array_equal(points, [[3, 40], [4, np.nan]])


def test_row_numbers_are_no_feature_even_if_sorted_and_filtered(saved):
    rows = (f"{number},i{number},{number * number}\n" for number in (9, 1, 4, 2, 8, 5, 10, 7, 3))
    with noting():
        assert read_features(saved("X,image,area\n" + "".join(rows))).names == ["area"]


def test_a_column_of_patients_states_the_images_folders(saved):
    path = saved("Patient,image,dx\np2,x,a\np1,x,b\np2,y,c\n")
    labels = read_labels(path, ["p1/x", "p2/x", "p1/y"], ["dx"])
    assert (labels.classes, labels.unlabelled) == (["b", "a"], ["p1/y"])
    path = saved("patient,image,dx\n1,x,a\n2,y,b\n")
    assert read_labels(path, ["arm/x", "leg/y"], ["dx"]).classes == ["a", "b"]


def test_a_workbooks_dates_and_padded_numbers_come_as_they_are_shown(tmp_path):
    book = openpyxl.Workbook()
    for row in (["input", "day", "subject"], ["a", datetime.date(2024, 5, 1), 7]):
        book.active.append(row)
    book.active["C2"].number_format = "000"
    book.save(tmp_path / "sheet.xlsx")
    assert sheets.read_table(tmp_path / "sheet.xlsx").rows[0].texts == ["a", "2024-05-01", "007"]


def test_short_utf_8_is_not_taken_for_windows_1252(saved):
    table = read_features(saved("image,size,hue\na,1.5,2\nb,−0.25,3\nc,1200.75,4\n"))
    assert table.values[1, 0] == -0.25
