import ntpath
import os
from pathlib import Path, PureWindowsPath

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

from gpuskin.errors import InputError
from gpuskin.io.naming import natural_order
from gpuskin.study import finding
from gpuskin.study.finding import PHOTOS, STACKS, find_inputs
from tests.support.dicom import TILED, save_dicom
from tests.support.studies import make_tree

VOLUME = np.zeros((5, 8, 8), np.uint8)


def places(inputs, paths, out):
    root, found = finding.common_folder(paths), find_inputs(inputs, paths, out)
    named = {finding.name_below(finding.absolute(path), root): path for path in found}
    names = sorted(named, key=natural_order)
    folders = {name for name in names if named[name].is_dir()}
    return dict(zip(names, finding.places_for(names, folders), strict=True))


def slices(folder, suffix="bmp"):
    return [f"{folder}/v{index:07d}.{suffix}" for index in range(3)]


def test_only_the_stacks_of_an_export_are_found(tmp_path):
    stacks = [
        "Confocal images 2024/p2",
        "VivaBlock trial/p3",
        "Zoé/arm/VivaStack #2",
        "Zoé/arm/VivaStack #10",
        "Zoé/leg/VivaStack#1",
        "Zoé/mine",
    ]
    others = [
        "Images confocales #1",
        "VivaBlock #1",
        "VivaCube#1/2",
        "Confocal Images",
        "macroscopic images",
        ".trash",
    ]
    for folder in (*stacks, *(f"Zoé/arm/{name}" for name in others), "__MACOSX/a", "out/old"):
        make_tree(tmp_path, slices(folder))
    make_tree(tmp_path, ["Zoé/Thumbs.db", "Zoé/._a.tif", "Zoé/notes 1.txt", "Zoé/face.jpg"])
    assert list(places(STACKS, [tmp_path], tmp_path / "out").items()) == [(s, s) for s in stacks]


def test_numbered_files_are_slices_or_stacks_by_what_they_hold(tmp_path):
    for folder, pixels in (("slices", VOLUME[:1]), ("stacks", VOLUME)):
        (tmp_path / folder).mkdir()
        for index in range(2):
            tifffile.imwrite(tmp_path / folder / f"s{index}.ome.tif", pixels)
            save_dicom(tmp_path / f"dicom {folder}" / f"IM{index}", pixels)
    for level in range(2):
        save_dicom(tmp_path / "mosaic" / f"{level}.dcm", VOLUME[:1], SOPClassUID=TILED)
    tifffile.imwrite(tmp_path / "stacks/true-dej.tif", VOLUME[0])
    assert list(places(STACKS, [tmp_path], tmp_path / "out").values()) == [
        "dicom slices",
        "dicom stacks/IM0",
        "dicom stacks/IM1",
        "slices",
        "stacks/s0",
        "stacks/s1",
    ]


def test_what_looks_like_a_broken_stack_is_not_passed_over(tmp_path):
    make_tree(tmp_path, ["one/v0000000.bmp", "cut.tif", "files/1.tif", "files/3.tif"])
    tifffile.imwrite(tmp_path / "files/2.tif", VOLUME)
    (tmp_path / "VivaStack #1").mkdir()
    assert set(places(STACKS, [tmp_path], tmp_path / "out")) == {
        *("one", "cut.tif", "VivaStack #1"),
        *(f"files/{index}.tif" for index in (1, 2, 3)),
    }


def test_earlier_results_are_not_taken_for_stacks(tmp_path):
    make_tree(tmp_path, slices("a"))
    (tmp_path / "old").mkdir()
    for name in ("labels", "registered"):
        tifffile.imwrite(tmp_path / f"old/{name}.ome.tif", VOLUME)
    assert list(places(STACKS, [tmp_path], tmp_path / "out")) == ["a"]
    assert list(places(STACKS, [tmp_path / "old"], tmp_path / "out")) == ["registered.ome.tif"]


def test_masks_are_not_taken_for_photographs(tmp_path):
    masks = ["m/a_Segmentation.png", "m/A_lesion.bmp", "a_mask.png", "gone_segmentation.png"]
    make_tree(tmp_path, ["a.JPG", "arm_lesion.jpg", *masks])
    assert list(places(PHOTOS, [tmp_path], tmp_path / "out")) == ["a.JPG", "arm_lesion.jpg"]


def test_several_paths_are_mirrored_from_their_common_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(make_tree(tmp_path, ["a/x.jpg", "a/x.png", "b/x.jpg", "b/y.v2.jpg"]))
    assert places(PHOTOS, [Path("a"), Path("a/../b"), Path("b/x.jpg")], Path("out")) == {
        "a/x.jpg": "a/x.jpg",
        "a/x.png": "a/x.png",
        "b/x.jpg": "b/x",
        "b/y.v2.jpg": "b/y.v2",
    }


def test_a_table_calls_an_image_by_its_path_without_the_extension():
    names = ["a/x.jpg", "b/x.jpg", "b/x.png", "mean.png", "y.ome.tif"]
    assert finding.image_names(names) == ["a/x", "b/x.jpg", "b/x.png", "mean.png", "y.ome"]


def test_inputs_on_two_drives_are_named_by_their_drives(monkeypatch):
    monkeypatch.setattr(finding, "absolute", str)
    monkeypatch.setattr(os.path, "commonpath", ntpath.commonpath)
    assert finding.common_folder([Path("C:/a/x.jpg"), Path("D:/a/x.jpg")]) is None
    paths = map(PureWindowsPath, ["C:/a/x.jpg", "//server/share/a/x.jpg"])
    assert [finding.name_below(path, None) for path in paths] == [
        "C/a/x.jpg",
        "server share/a/x.jpg",
    ]


ENDINGS = ("", "_", ".tif", ".ome.tif", ".tif.tif", ".html")
NAMES = [stem + ending for stem in ("a", "A", "report") for ending in ENDINGS]


@given(st.permutations(NAMES), st.integers(2, len(NAMES)))
def test_no_two_inputs_share_an_output(names, count):
    names = names[:count]
    for folders in ((), names):
        found = {place.casefold() for place in finding.places_for(names, folders)}
        assert len(found - {"report.html"}) == len(names)


@pytest.mark.skipif(os.name == "nt", reason="links need a privilege")
def test_links_are_followed_but_not_in_circles_or_into_the_output(tmp_path):
    make_tree(tmp_path, ["tree/a.jpg", "elsewhere/b.jpg", "out/c.jpg"])
    for name, target in (("loop", "tree"), ("more", "elsewhere"), ("results", "out")):
        (tmp_path / "tree" / name).symlink_to(tmp_path / target)
    assert list(places(PHOTOS, [tmp_path / "tree"], tmp_path / "out")) == ["a.jpg", "more/b.jpg"]


def test_a_path_without_inputs_is_reported(tmp_path):
    make_tree(tmp_path, ["a.jpg", "empty/notes.txt"])
    paths = [tmp_path / name for name in ("a.jpg", "empty", "gone")]
    fine, empty, gone = find_inputs(PHOTOS, paths, tmp_path / "out").values()
    assert fine is None
    assert "empty: holds no photographs" in empty
    assert "gone: no such file" in gone
    with pytest.raises(InputError, match="empty: holds no stacks"):
        find_inputs(STACKS, paths[1:], tmp_path / "out")


@pytest.mark.skipif(os.name == "nt", reason="links need a privilege")
def test_an_input_that_links_lead_to_is_found_once(tmp_path):
    make_tree(tmp_path, [*slices("p1/scan"), "p1/note.txt"])
    for name, target in (("latest", "p1"), ("a", "p1/scan"), ("self", "self")):
        (tmp_path / name).symlink_to(target)
    assert list(places(STACKS, [tmp_path], tmp_path / "out")) == ["p1/scan"]
