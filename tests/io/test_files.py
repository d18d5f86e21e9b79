import hashlib
import os

import numpy as np
import pytest
from PIL import Image

from gpuskin.errors import InputError, printable
from gpuskin.io.files import digesting, files_in, folders_in
from gpuskin.io.notes import noting
from gpuskin.io.raster import open_raster
from gpuskin.io.sheets import read_table
from gpuskin.io.stacks import read_stack


def test_pipes_and_loops_are_never_opened(tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "broken.tif").symlink_to("gone.tif")
    (tmp_path / "self.tif").symlink_to("self.tif")
    os.mkfifo(pipe := tmp_path / "pipe.tif")
    with noting() as notes:
        assert files_in(tmp_path) == [tmp_path / "broken.tif"]
    assert set(notes.passed_over) == {pipe, tmp_path / "self.tif"}
    assert folders_in(tmp_path) == [tmp_path / "folder"]
    for read in open_raster, read_table:
        with pytest.raises(InputError, match="is a pipe"):
            read(pipe)


@pytest.mark.parametrize("suffix", ["bmp", "png"])
def test_slices_are_digested_as_they_are_read(tmp_path, suffix):
    for index, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (4, 32, 32), "uint8")):
        Image.fromarray(pixels).save(tmp_path / f"{index}.{suffix}")
    with digesting() as digests:
        read_stack(tmp_path)
    assert digests == {f: hashlib.sha256(f.read_bytes()).hexdigest() for f in tmp_path.iterdir()}


def test_control_characters_are_shown_and_not_obeyed():
    assert printable("é\x1b[2K\r\x9b\u202eµ") == "é\\x1b[2K\\r\\x9b\\u202eµ"
