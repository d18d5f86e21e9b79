import errno
import uuid

import numpy as np
import pytest
import tifffile

from gpuskin.errors import OutputError
from gpuskin.io.output import whole_file, write_csv, write_text, write_volume


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "result.txt"
    write_text(path, "old")
    with pytest.raises(OutputError, match="No space"), whole_file(path) as partial:
        partial.write_text("ha")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


def test_text_stays_text_and_numbers_stay_numbers_in_a_spreadsheet(tmp_path):
    write_csv(tmp_path / "a.csv", ["name", "x", "y"], [["=1+1", -2.5, float("nan")]])
    assert (tmp_path / "a.csv").read_text() == "name,x,y\n'=1+1,-2.5,\n"


def test_excel_sees_accents_and_a_carriage_return_starts_no_row(tmp_path):
    write_csv(tmp_path / "a.csv", ["name"], [["é\r=1+1"]])
    assert (tmp_path / "a.csv").read_bytes() == '\ufeffname\n"é\n=1+1"\n'.encode()


def test_a_volume_states_its_pixels_shape_in_its_resolution_tags(tmp_path):
    write_volume(tmp_path / "a.tif", np.zeros((2, 4, 4), np.uint8), 0.5, 3, pixel_height=2)
    with tifffile.TiffFile(tmp_path / "a.tif") as tiff:
        assert tiff.pages.first.get_resolution("MICROMETER") == pytest.approx((2, 0.5))
        assert 'PhysicalSizeY="2"' in tiff.ome_metadata


def test_a_volumes_slices_can_each_be_written_several_times(tmp_path):
    volume = np.arange(3 * 8 * 8, dtype=np.uint8).reshape(3, 8, 8)
    write_volume(tmp_path / "a.ome.tif", volume, 1, 1, repeats=[2, 1, 4])
    np.testing.assert_array_equal(
        tifffile.imread(tmp_path / "a.ome.tif"), volume.repeat([2, 1, 4], 0)
    )


def test_an_ome_tiff_does_not_name_the_machine_that_wrote_it(tmp_path):
    write_volume(tmp_path / "a.ome.tif", np.zeros((2, 8, 8), np.uint8), 1, 1)
    identifier = tifffile.xml2dict(tifffile.tiffcomment(tmp_path / "a.ome.tif"))["OME"]["UUID"]
    assert uuid.UUID(identifier).version == 4
