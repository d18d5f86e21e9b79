"""What joins files to methods for a script or a notebook. ``gpuskin`` exports these names."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from gpuskin.errors import blaming
from gpuskin.io.models import read_model

if TYPE_CHECKING:
    from gpuskin.learn.model import Model
    from gpuskin.lesion.embedding import Transformer
    from gpuskin.mosaic import TextureModel
    from gpuskin.rcm import DEJModel


def load_model(path: str | Path) -> DEJModel | Model | TextureModel:
    """Read any release's ``model.json`` of ``rcm train``, ``lesion train`` or ``mosaic texture``.

    Parameters
    ----------
    path : str or Path

    Returns
    -------
    rcm.DEJModel, learn.model.Model or mosaic.TextureModel
        The first is the `model` of `rcm.locate_dej`. The second turns a lesion's features into
        probabilities. The third is the `model` of `mosaic.map_texture`.
    """
    stored = read_model(path)
    with blaming(path):
        if stored["kind"] == "dej":
            from gpuskin.rcm import DEJModel

            return DEJModel.from_dict(stored)
        if stored["kind"] == "texture":
            from gpuskin.mosaic import TextureModel

            return TextureModel.from_dict(stored)
        from gpuskin.learn.model import Model

        return Model.from_dict(stored)


def load_network(source: str | Path | None = None) -> Transformer:
    """Read a pretrained network for `lesion.embedding_features`. It needs the ``embeddings`` extra.

    Parameters
    ----------
    source : str or Path, optional
        A DINOv2 model's folder, or its name on Hugging Face. The default is facebook/dinov2-small.
    """
    from gpuskin.io.pretrained import read_network, source_of
    from gpuskin.lesion.embedding import Transformer

    config, weights, found = read_network(source_of(source))
    with blaming(found.name):
        return Transformer.from_config(config, weights, str(found.digest))
