import pytest

from gpuskin.errors import InputError
from gpuskin.io import naming
from gpuskin.io.naming import DEPTH_MAPS, MASKS, TRUE_MASKS, Companions, match


@pytest.mark.parametrize(
    ("name", "other", "fits"),
    [
        ("p1/x.jpg", "x", True),
        ("x.jpg", "C:\\study\\p1\\X.JPG", True),
        ("p1/arm/x.jpg", "p1/x", True),
        ("p1/x.jpg", "/data/study/p1/x", True),
        ("007/x.jpg", "7/x", True),
        ("e\u0301paule.png", "épaule", True),
        ("p1/x.ome.tif", "p1/x", True),
        ("p1/images/x.jpg", "P1_masks/x", True),
        ("IMD2/IMD2_Dermoscopic_Image/IMD2.bmp", "IMD2/IMD2_lesion/IMD2", True),
        ("p1/x.jpg", "p2/x", False),
        ("p1/arm/x.jpg", "p2/arm/x", False),
        ("1/2/x.jpg", "2/1/x", False),
        ("1/1.jpg", "2/1", False),
        ("lesion 1/x.jpg", "lesion 2/x", False),
        ("x.jpg", "x.png", False),
        ("x.1.jpg", "x", False),
    ],
)
def test_names_fit_unless_something_that_both_state_differs(name, other, fits):
    assert match([name], [other])[0].found == [0] * fits


@pytest.mark.parametrize("other", ["site/p{}/image", "image"])
def test_namesakes_are_compared_in_linear_time(monkeypatch, other):
    compared, closeness = [], naming._Name.closeness
    monkeypatch.setattr(
        naming._Name, "closeness", lambda *two: compared.append(1) or closeness(*two)
    )
    found = match(
        [f"site/p{i}/image.jpg" for i in range(300)], [other.format(i) for i in range(300)]
    )
    assert [one.found for one in found] == [[i] * (other != "image") for i in range(300)]
    assert len(compared) <= 600


@pytest.fixture
def companions(tmp_path):
    def find(names, files, root="photos", folder="masks", role=MASKS):
        inputs = {name: tmp_path / root / name for name in names}
        for path in (*inputs.values(), *(tmp_path / folder / file for file in files)):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
        found = Companions(tmp_path / folder, inputs, role)
        return lambda name: found.of(name).relative_to(tmp_path / folder).as_posix()

    return find


@pytest.mark.parametrize(
    "name",
    ["X_Segmentation.PNG", "x_lesion/x_lesion.bmp", "x-mask.tif", "x.png", "x.jpg_mask.png"],
)
@pytest.mark.parametrize("folder", ["masks", "photos", "."])
def test_a_mask_is_found_by_name(companions, name, folder):
    assert (
        companions(["x.jpg"], [name, "._x_mask.png", "x1_mask.png"], folder=folder)("x.jpg") == name
    )


def test_masks_among_the_inputs_are_told_from_photographs(companions):
    mask_of = companions(["x.jpg", "x.png", "y.png", "y_mask.png"], [], folder="photos")
    assert (mask_of("x.jpg"), mask_of("y.png")) == ("x.png", "y_mask.png")


def test_a_file_that_is_optional_may_be_absent_but_not_in_doubt(tmp_path):
    (tmp_path / "x_mask.png").touch()
    names = ["a/x.jpg", "b/x.jpg", "y.jpg"]
    masks = Companions(tmp_path, {name: tmp_path / "in" / name for name in names}, MASKS)
    assert masks.get("y.jpg") is None
    with pytest.raises(InputError, match="could as well belong"):
        masks.get("a/x.jpg")


def test_depth_maps_and_true_masks_have_their_own_endings(companions):
    files = ["x_depth.tif", "x_mask.png", "x.png"]
    assert companions(["x.jpg"], files, role=DEPTH_MAPS)("x.jpg") == "x_depth.tif"
    assert companions(["x_lesion.png"], files, role=TRUE_MASKS)("x_lesion.png") == "x_mask.png"


@pytest.mark.parametrize(("other", "siblings"), [("bob", ["bob/y.jpg"]), ("p2", [])])
def test_one_patients_folder_gets_only_that_patients_masks(companions, other, siblings):
    companions(siblings, [f"{other}/x_mask.png", f"{other}/z_mask.png"])
    cause = "another patient's" if siblings else r"no mask in .* would be p1/x_segmentation\.png"
    with pytest.raises(InputError, match=cause):
        companions(["x.jpg"], [], root="photos/p1")("x.jpg")
    assert companions(["z.jpg"], ["p1/z_mask.png"], root="photos/p1")("z.jpg") == "p1/z_mask.png"


@pytest.mark.parametrize(
    ("names", "files", "cause"),
    [
        (["x.jpg"], ["x_mask.png", "x_lesion.png"], "could be its mask"),
        (["x.jpg"], ["a/x_mask.png", "b/x_mask.png"], "could be its mask"),
        (["a/x.jpg", "b/x.jpg"], ["x_mask.png"], "could as well belong"),
        (["x.jpg", "x.tif"], ["x_mask.png"], "could as well belong"),
        (["x.jpg", "x_lesion.jpg"], ["x_lesion.png"], "has no mask"),
        (["a/x.jpg"], ["b/x_mask.png"], "has no mask"),
        (["x.jpg", "a/x.jpg"], ["a/x_mask.png"], "has no mask"),
        (["x.jpg", "a/y.jpg"], ["a/x_mask.png"], "has no mask"),
        (["a/x.jpg", "a/later/y.jpg"], ["a/later/x_mask.png"], "has no mask"),
    ],
)
def test_a_doubtful_mask_is_refused(companions, names, files, cause):
    with pytest.raises(InputError, match=cause):
        companions(names, files)(names[0])


@pytest.mark.parametrize("siblings", [[], ["train/y.jpg"], ["bob/y.jpg"]])
def test_what_lies_beside_the_inputs_changes_no_match(companions, siblings):
    for root in ".", "all":
        companions(siblings, ["train/x_mask.png"], root=root)
    assert companions(["x.jpg"], ["train/x_mask.png"])("x.jpg") == "train/x_mask.png"
    with pytest.raises(InputError, match="may be another patient's mask"):
        companions(["x.jpg"], ["bob/x_mask.png"], "all/ann", "others")("x.jpg")
    files = ["train/x_mask.png", "test/z_mask.png"]
    assert companions(["x.jpg", "z.jpg"], files, "all/isic", "split")("x.jpg") == files[0]
