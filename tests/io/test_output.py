import errno

import pytest

from gpuskin.errors import OutputError
from gpuskin.io.output import whole_file, write_csv, write_text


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
