"""What joins files to methods for a script or a notebook. ``gpuskin`` exports these names."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from gpuskin.errors import blaming
from gpuskin.io.models import read_model

if TYPE_CHECKING:
    from gpuskin.learn.model import Model
    from gpuskin.rcm import DEJModel


def load_model(path: str | Path) -> DEJModel | Model:
    """Read the ``model.json`` that ``rcm train`` or ``lesion train`` wrote, in any release.

    Parameters
    ----------
    path : str or Path

    Returns
    -------
    rcm.DEJModel or learn.model.Model
        The first is the `model` of `rcm.locate_dej`. The second turns a lesion's features into
        probabilities.
    """
    stored = read_model(path)
    with blaming(path):
        if stored["kind"] == "dej":
            from gpuskin.rcm import DEJModel

            return DEJModel.from_dict(stored)
        from gpuskin.learn.model import Model

        return Model.from_dict(stored)
