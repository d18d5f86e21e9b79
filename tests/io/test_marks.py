import numpy as np
import pytest

from gpuskin.errors import InputError
from gpuskin.io.marks import read_marks
from gpuskin.io.notes import noting
from gpuskin.io.sheets import read_table
from gpuskin.io.spacing import Spacing
from gpuskin.io.stacks import Layout

ACROSS = np.array([[14, 61, 57], [15, 200, 351], [17, 343, 205]])
IN_A_CORNER = np.array([[14, 61, 57], [15, 120, 151], [17, 143, 25]])
FORMS = {
    "fiji": (" ,X,Y,Slice", lambda z, y, x: (1, x, y, z + 1)),
    "napari": ("index,axis-0,axis-1,axis-2", lambda z, y, x: (0, z, y, x)),
    "own": ("slice,y,x", lambda z, y, x: (z, y, x)),
}


@pytest.fixture
def read(tmp_path):
    def read(form, points, size, unit=None, stated=None):
        header, arranged = FORMS[form]
        rows = (",".join(f"{value:.3f}" for value in arranged(*point)) for point in points)
        (tmp_path / "points.csv").write_text("\n".join([header, *rows]))
        layout = Layout((60, 400, 400), range(60), 60, size, 3, Spacing(stated))
        with noting():
            return read_marks(read_table(tmp_path / "points.csv"), layout, unit)

    return read


@pytest.mark.parametrize("form", ["fiji", "napari"])
@pytest.mark.parametrize(
    ("points", "size", "unit", "decided"),
    [
        (ACROSS, 0.5, "px", True),
        (ACROSS, 0.5, "um", False),
        (IN_A_CORNER, 0.5, "px", False),
        (np.add(IN_A_CORNER, (0, 0.25, 0.25)), 0.5, "px", False),
        (ACROSS, 2, "um", True),
        (ACROSS, 2, "px", False),
        (IN_A_CORNER, 0.731, "px", False),
        (np.add(IN_A_CORNER, (0, 0.5, 0.5)), 0.731, "px", True),
        (IN_A_CORNER, 0.92, "px", False),
        (ACROSS, 0.87, "px", True),
        (ACROSS, 1.001, "px", True),
        (IN_A_CORNER, 0.731, "um", True),
        (np.add(IN_A_CORNER, (0, 0.137, 0.4)), 0.731, "um", False),
        (np.add(ACROSS, (0, 0, 55)), 0.5, "um", False),
        (ACROSS, 1, "um", True),
    ],
)
def test_a_unit_is_decided_by_the_points_or_asked_for(read, form, points, size, unit, decided):
    saved = points * ((1, size, size) if unit == "um" else 1)
    np.testing.assert_allclose(read(form, saved, size, unit), points, atol=0.01)
    if decided:
        np.testing.assert_allclose(read(form, saved, size), points, atol=0.01)
    else:
        with pytest.raises(InputError, match="--marks-unit"):
            read(form, saved, size)


@pytest.mark.parametrize("size", [0.5, 1])
def test_napari_may_give_the_depth_in_um_too(read, size):
    saved = ACROSS * (3, size, size)
    np.testing.assert_allclose(read("napari", saved, size, "um"), ACROSS)
    with pytest.raises(InputError, match="--marks-unit"):
        read("napari", saved, size)


@pytest.mark.parametrize("form", ["fiji", "napari"])
@pytest.mark.parametrize("size", [0.35, 0.731, 0.87, 0.95, 1.05, 1.13])
@pytest.mark.parametrize("points", [ACROSS, IN_A_CORNER])
def test_rounded_um_are_not_taken_for_pixels(read, form, size, points):
    with pytest.raises(InputError, match="--marks-unit"):
        read(form, np.rint(points * (1, size, size)), size)


def test_um_may_be_those_of_the_file_when_another_pixel_size_is_given(read):
    found = read("fiji", ACROSS * (1, 0.731, 0.731), 0.8, stated=0.731)
    np.testing.assert_allclose(found, ACROSS, atol=0.01)
    with pytest.raises(InputError, match="save the points in pixels"):
        read("fiji", ACROSS * (1, 2, 2), 2.5, "um", stated=2)


def test_points_in_inches_are_refused(read):
    with pytest.raises(InputError, match="mm or inches"):
        read("fiji", ACROSS / (1, 96, 96), 1)


def test_our_own_columns_are_always_in_pixels(read):
    np.testing.assert_array_equal(read("own", IN_A_CORNER, 0.5, "um"), IN_A_CORNER)


def test_fijis_table_still_counts_from_1_when_it_is_rearranged(tmp_path):
    layout, path = Layout((60, 400, 400), range(60), 60, 1, 3), tmp_path / "points.csv"
    path.write_text("Slice,Y,X, \n15,61,57,1\n")
    with noting():
        assert read_marks(read_table(path), layout).tolist() == [[14, 61, 57]]
    path.write_text(" ,x,y,slice\n1,57,61,15\n")
    with pytest.raises(InputError, match="from 0 or"):
        read_marks(read_table(path), layout)
