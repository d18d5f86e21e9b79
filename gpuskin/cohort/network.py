"""The pretrained network of ``--embeddings``: read once in each process, and found for a model."""

import functools
from dataclasses import replace
from pathlib import Path

from gpuskin.errors import InputError, blaming
from gpuskin.io.pretrained import DEFAULT, Source, read_network, source_of
from gpuskin.lesion.embedding import Transformer


def load(source: Source) -> tuple[Transformer, Source]:
    """Return the network, and its source with the revision and the digest."""
    config, weights, found = read_network(source)
    with blaming(source.name):
        return Transformer.from_config(config, weights, str(found.digest)), found


@functools.lru_cache(maxsize=1)
def cached(source: Source) -> Transformer:
    """Return the network of a `source` that states its digest."""
    return load(source)[0]


def source_for(trained_with: Source, name: str | None) -> Source:
    """Return where a model's network is: at ``--embedding-model``, or else where it was."""
    if name is not None:
        return replace(source_of(name), digest=trained_with.digest)
    if trained_with.digest == DEFAULT.digest and not Path(trained_with.name).is_dir():
        return DEFAULT
    if not trained_with.name:
        raise InputError(
            f"the model needs the network whose SHA-256 begins with {trained_with.digest}; give"
            " its folder with --embedding-model"
        )
    return trained_with
