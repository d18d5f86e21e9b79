"""Models on disk: JSON with a kind and a format version.

The rest of the file is the model's own ``to_dict``, which names each key.
"""

import json
from pathlib import Path
from typing import Any, Literal, get_args

from gpuskin import __version__
from gpuskin.errors import InputError
from gpuskin.io.files import check_size, reading
from gpuskin.io.output import write_json

Kind = Literal["dej", "lesion", "texture"]
# What each kind is written as. Every earlier version is read too.
MODEL_FORMATS: dict[Kind, int] = {"dej": 2, "lesion": 3, "texture": 1}
MAX_MODEL_BYTES = 200_000_000


def write_model(path: Path, kind: Kind, content: dict[str, Any]) -> None:
    """Write `content` as a model of `kind`."""
    header = {"kind": kind, "format_version": MODEL_FORMATS[kind], "version": __version__}
    write_json(path, header | content)


def read_model(path: str | Path, kind: Kind | None = None) -> dict[str, Any]:
    """Return what `write_model` wrote to `path`, if it is a model of `kind`, or else of any."""
    path = Path(path)
    with reading(path):
        check_size(path, (path.stat().st_size,), MAX_MODEL_BYTES, "bytes")
        content = json.loads(path.read_bytes())
    if not isinstance(content, dict) or not {"kind", "format_version"} <= content.keys():
        raise InputError(f"{path}: is not a gpuskin model; give the model.json that train wrote")
    if content["kind"] not in (wanted := [kind] if kind else get_args(Kind)):
        needed = " or ".join(wanted)
        raise InputError(f"{path}: is a {content['kind']} model, but a {needed} model is needed")
    found, latest = content["format_version"], MODEL_FORMATS[content["kind"]]
    if found not in range(1, latest + 1):
        raise InputError(f"{path}: has format version {found}, not {latest}; update gpuskin")
    return content
