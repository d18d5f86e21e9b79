"""Reading, saving and plotting for a script or a notebook. ``gpuskin`` exports these names."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gpuskin.errors import InputError, InTheWayError, UsageError, blaming
from gpuskin.io import results
from gpuskin.io.models import read_model

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from gpuskin.cohort.model import LesionModel
    from gpuskin.io.stacks import Stack
    from gpuskin.lesion.embedding import Transformer
    from gpuskin.mosaic import TextureModel
    from gpuskin.rcm import DEJModel, DEJResult, Layers

UNCHECKED = "release 0.1.0 found this junction without checking it; look at it, or locate it again"


def plot(result: DEJResult, stack: Stack | np.ndarray | None = None) -> Figure:
    """Draw the junction's depth map and, beside it, two vertical cuts through the stack.

    Parameters
    ----------
    result : rcm.DEJResult
    stack : Stack or array, (z, y, x), optional
        The slices that `result` was found in, unregistered. Without them the cuts show only lines.

    Returns
    -------
    matplotlib.figure.Figure
        A notebook shows it. It is not one of pyplot's, so a script keeps it with ``savefig``.
    """
    from gpuskin.report.result_figure import result_figure

    return result_figure(result, None if stack is None else _pixels_of(stack, result))


def _pixels_of(stack: Stack | np.ndarray, result: DEJResult) -> np.ndarray:
    from gpuskin.backend import to_host

    pixels = to_host(getattr(stack, "pixels", stack))
    if pixels.shape != (shape := (len(result.shifts), *result.dej.shape)):
        raise InputError(f"the result is of a stack of {shape}, not of this one of {pixels.shape}")
    return pixels


def save_result(
    result: DEJResult,
    folder: str | Path,
    stack: Stack | None = None,
    *,
    layers: Layers | None = None,
    overwrite: bool = False,
) -> None:
    """Write the files of ``rcm dej``, except its report, so that `load_result` gives `result` back.

    Parameters
    ----------
    result : rcm.DEJResult
    folder : str or Path
    stack : Stack, optional
        From `read_stack`. Its path is noted, so that napari and ``rcm evaluate`` show its slices.
    layers : rcm.Layers, optional
        From `rcm.measure_layers`. Its files and measures are saved as ``--layers`` saves them.
    overwrite : bool
        Replace whatever is in the way. Without it, only what this function saved for the same
        stack is replaced, and only if nobody has changed it.

    Raises
    ------
    errors.InTheWayError
        If a file that must be kept is in the way. Nothing has then been written.
    """
    from gpuskin.io.layers import LAYER_FILES, write_layers
    from gpuskin.io.marks import write_marks
    from gpuskin.io.output import write_json
    from gpuskin.io.photos import write_mask
    from gpuskin.rcm import DEJResult
    from gpuskin.study.content import Content, content_of, digest
    from gpuskin.study.folder import ResultFolder
    from gpuskin.study.items import SUMMARY, Request
    from gpuskin.study.lock import holding

    if not isinstance(result, DEJResult):
        raise UsageError(f"save_result takes a DEJResult, not a {type(result).__name__}")
    out, inputs = Path(folder), [stack.path.absolute()] if stack else []
    request = Request(command="save_result", inputs=inputs, out=out, overwrite=overwrite)
    summary = results.new_summary(request.command, inputs, {}, result.device)
    summary["warnings"] = [*result.warnings, *(layers.warnings if layers else ())]
    if stack:
        _pixels_of(stack, result)
        summary |= results.stack_facts(stack)
    # `stack` may be missing, so the shifts and scores identify it too: no two stacks share those.
    contents = [content_of(path) for path in inputs if path.exists()]
    contents.append(Content(digest([result.dej.shape, result.shifts + 0.0, result.scores + 0.0])))
    with (
        holding(request),
        ResultFolder(request, out, [], contents=contents) as saved,
    ):
        try:
            saved.check([*results.DEJ_FILES, *(LAYER_FILES if layers else ()), SUMMARY])
        except InTheWayError as error:
            remedy = "choose another folder, or pass overwrite=True"
            raise InTheWayError(error.path, error.cause, remedy) from None
        if stack and len(result.marks):
            spaced = replace(stack, spacing=stack.spacing.given(result.pixel_size, result.z_step))
            write_marks(saved.stage(results.MARKS), result.marks, spaced.layout)
        if not result.region.all():
            write_mask(saved.stage(results.REGION), result.region)
        summary |= results.write_dej(saved.stage, result)
        summary |= write_layers(saved.stage, layers) if layers else {}
        write_json(saved.stage(SUMMARY), summary)
        saved.commit()


def load_result(folder: str | Path) -> DEJResult:
    """Read the result that ``rcm dej``, ``rcm live`` or `save_result` wrote, in any release.

    Parameters
    ----------
    folder : str or Path
        One stack's folder.

    Returns
    -------
    rcm.DEJResult
        Its measures are those that were saved. Release 0.1.0 saved fewer, so the rest are taken
        from its maps; its ``surface`` and ``corneum`` are NaN, and its ``quality`` is ``check``.
    """
    return result_of(results.read_dej(Path(folder)))


def result_of(stored: results.StoredDEJ) -> DEJResult:
    """Return the result that a folder's contents make."""
    from gpuskin.rcm import DEJResult, Sign
    from gpuskin.rcm.junction.relief import Fidelity
    from gpuskin.rcm.measures.papillae import PAPILLA
    from gpuskin.rcm.measures.skin import MEASURES, Outside

    summary, shape = stored.summary, stored.shape[1:]
    unknown = np.full(shape, np.nan, np.float32)
    hidden = stored.maps.get("hidden", np.zeros(shape, np.uint8))
    # Releases before 0.3.0 measured wherever there was a depth.
    answered = results.IN_REGION + results.TRUSTED * np.isfinite(stored.maps["dej"])
    measured = stored.maps.get("measured", answered)
    reason = summary["reason"]
    result = DEJResult(
        **{name: stored.maps.get(name, unknown) for name in results.DEJ_MAPS},
        wrinkle=hidden & results.WRINKLE > 0,
        shadow=hidden & results.SHADOW > 0,
        region=measured & results.IN_REGION > 0,
        trusted=measured & results.TRUSTED > 0,
        shifts=stored.shifts,
        scores=stored.scores,
        skin=summary["skin"],
        quality=summary.get("quality", "none" if reason else "check"),
        doubts=tuple(summary.get("doubts", [] if reason else [UNCHECKED])),
        signs=tuple(Sign(**sign) for sign in summary.get("signs", [])),
        reason=reason,
        marks=np.array(summary.get("mark_points", []), np.float64).reshape(-1, 3),
        pixel_size=stored.pixel_size,
        z_step=stored.z_step,
        device=summary["device"],
        surface_at=summary.get("surface_at_um"),
        outside=Outside(*summary.get("outside", ())),
        fidelity=Fidelity(**summary.get("fidelity", {})),
    )
    papillae = None if stored.papillae is None else np.array(stored.papillae, PAPILLA)
    measures = {name: summary[name] for name in MEASURES if name in summary}
    # Release 0.2.0 saved the reasons for its null measures among all its warnings.
    warnings = summary.get("measure_warnings", summary["warnings"] if "doubts" in summary else None)
    return result.with_measures(measures, papillae, warnings)


def load_model(path: str | Path) -> DEJModel | LesionModel | TextureModel:
    """Read any release's ``model.json`` of ``rcm train``, ``lesion train`` or ``mosaic texture``.

    Parameters
    ----------
    path : str or Path

    Returns
    -------
    rcm.DEJModel, cohort.model.LesionModel or mosaic.TextureModel
        The first is the `model` of `rcm.locate_dej`. The second's ``classify`` answers for a
        photograph. The third is the `model` of `mosaic.map_texture`.
    """
    stored = read_model(path)
    with blaming(path):
        if stored["kind"] == "dej":
            from gpuskin.rcm import DEJModel

            return DEJModel.from_dict(stored)
        if stored["kind"] == "texture":
            from gpuskin.mosaic import TextureModel

            return TextureModel.from_dict(stored)
        from gpuskin.cohort.model import LesionModel

        return LesionModel.from_dict(stored)


def load_network(source: str | Path | None = None) -> Transformer:
    """Read a pretrained network for `lesion.embedding_features`. It needs the ``embeddings`` extra.

    Parameters
    ----------
    source : str or Path, optional
        A DINOv2 model's folder, or its name on Hugging Face. The default is facebook/dinov2-small.
    """
    from gpuskin.cohort.network import load
    from gpuskin.io.pretrained import source_of

    return load(source_of(source))[0]
