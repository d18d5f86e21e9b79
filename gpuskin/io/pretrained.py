"""Reading a pretrained network, from Hugging Face's cache or from a folder."""

import hashlib
import json
import logging
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gpuskin.errors import InputError, UsageError
from gpuskin.io.files import reading

CONFIG, WEIGHTS = "config.json", "model.safetensors"
DIGEST_LENGTH = 8
REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
PUBLISHED = "facebook/dinov2"


@dataclass(frozen=True)
class Source:
    """Where a network is found, and which one it has to be.

    Attributes
    ----------
    name : str
        A folder, or a repository on Hugging Face.
    revision : str or None
        The repository's commit.
    digest : str or None
        How the SHA-256 of its weights begins.
    """

    name: str
    revision: str | None = None
    digest: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form."""
        return {"name": self.name, "revision": self.revision, "digest": self.digest}

    @classmethod
    def from_dict(cls, content: dict[str, Any]) -> "Source":
        """Undo `to_dict`."""
        return cls(content["name"], content["revision"], content["digest"])


# The revision is fixed, so that features stay comparable, and a cached copy needs no network.
DEFAULT = Source("facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056", "ae1e99fc")


def source_of(name: str | Path | None) -> Source:
    """Return the source that a user names, which is by default DINOv2-small."""
    return DEFAULT if name in (None, DEFAULT.name) else Source(str(name))


def _folder_in_cache(source: Source) -> Path:
    """Return a repository's folder. A mistyped local path must not be sent to Hugging Face."""
    if REPOSITORY.fullmatch(source.name):
        if folder := _cached(source):
            return folder
        if source.revision or source.name.startswith(PUBLISHED):
            return _download(source)
    raise InputError(
        f"{source.name}: is no folder, and is not in Hugging Face's cache; give a DINOv2 model's"
        " folder, or fetch a repository first with `hf download`"
    )


def _cached(source: Source) -> Path | None:
    """Return the cache's folder for `source` if it is complete. This makes no request."""
    from huggingface_hub import try_to_load_from_cache

    files = [
        try_to_load_from_cache(source.name, name, revision=source.revision)
        for name in (CONFIG, WEIGHTS)
    ]
    return Path(str(files[0])).parent if all(isinstance(file, str) for file in files) else None


def _download(source: Source) -> Path:
    """Return the cache's folder for `source`, after fetching what it lacks."""
    from huggingface_hub import hf_hub_download

    # Its log of each retry would hide our error message.
    hub_log = logging.getLogger("huggingface_hub")
    level = hub_log.level
    hub_log.setLevel(logging.ERROR)
    try:
        folder = Path(hf_hub_download(source.name, CONFIG, revision=source.revision)).parent
        hf_hub_download(source.name, WEIGHTS, revision=folder.name)
    except Exception as error:  # The error types differ between its versions.
        revision = f" at revision {source.revision}" if source.revision else ""
        raise InputError(
            f"{source.name}: is no folder, is not cached and cannot be downloaded"
            f" ({type(error).__name__}); download its {CONFIG} and {WEIGHTS}{revision} from Hugging"
            " Face into a folder, and give --embedding-model FOLDER"
        ) from error
    finally:
        hub_log.setLevel(level)
    return folder


def read_network(source: Source) -> tuple[dict[str, Any], dict[str, np.ndarray], Source]:
    """Return a network's configuration, its weights, and its source with the digest filled in."""
    try:
        import huggingface_hub  # noqa: F401
        from safetensors.numpy import load
    except ImportError as error:
        raise UsageError("embeddings need an extra; pip install 'gpuskin[embeddings]'") from error
    if (folder := Path(source.name)).is_dir():
        name, revision = str(folder.resolve()), None
    else:
        folder = _folder_in_cache(source)
        name, revision = source.name, folder.name
    if missing := [file for file in (CONFIG, WEIGHTS) if not (folder / file).is_file()]:
        raise InputError(f"{folder}: lacks {' and '.join(missing)}; give a DINOv2 model's folder")
    with reading(folder / CONFIG):
        config = dict(json.loads((folder / CONFIG).read_bytes()))
    with reading(folder / WEIGHTS):
        content = (folder / WEIGHTS).read_bytes()
        weights = load(content)
    digest = hashlib.sha256(content).hexdigest()[:DIGEST_LENGTH]
    if source.digest not in (None, digest):
        raise InputError(
            f"{folder / WEIGHTS}: is not the network that is needed, whose SHA-256 begins with"
            f" {source.digest}; give that one with --embedding-model"
        )
    if digest == DEFAULT.digest:  # A copy of it is still the default, at that revision.
        revision = revision or DEFAULT.revision
    return config, weights, Source(name, revision, digest)
