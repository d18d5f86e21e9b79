"""``lesion classify``: photographs, or their features, to probabilities and a decision."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gpuskin.errors import InputError, UsageError
from gpuskin.io.models import read_model
from gpuskin.io.output import write_csv
from gpuskin.io.sheets import TABLE_SUFFIXES
from gpuskin.io.tables import FeatureTable, read_features
from gpuskin.jobs.lesion_features import FeatureSettings, measure
from gpuskin.jobs.lesion_train import LIBRARIES, MODEL_KIND
from gpuskin.jobs.run import Run, Summary, blaming
from gpuskin.jobs.study import Spread, Study
from gpuskin.learn.model import Model, listed
from gpuskin.lesion.features import feature_names
from gpuskin.report.lesion_classify import predictions_report

COMMAND = "lesion classify"


@dataclass(frozen=True)
class ClassifySettings(FeatureSettings):
    """The options of ``lesion classify``."""

    model: Path = Path("model.json")


def _check_measurable(model: Model, settings: ClassifySettings) -> None:
    """Refuse, before any image is read, a model that needs what these options do not measure."""
    if not (missing := sorted(set(model.features) - set(settings.names))):
        return
    if foreign := sorted(set(missing) - set(feature_names(True, True))):
        raise InputError(
            f"{settings.model}: needs features that gpuskin does not measure: {listed(foreign)};"
            " classify a table that has them"
        )
    flags = ["--depth"] * bool(set(missing) - set(feature_names(False, True)))
    flags += ["--pixel-size"] * bool(set(missing) - set(feature_names(True, False)))
    raise InputError(f"{settings.model}: needs {listed(missing)}; give {' and '.join(flags)}")


def _read_table(path: Path, model: Model) -> FeatureTable:
    table = read_features(path, only=model.features)
    with blaming(path):
        model.columns_in(table.names)
    required = ~np.isin(table.names, model.optional)
    for image, gaps in zip(table.images, np.isnan(table.values), strict=True):
        if (gaps & required).any() or gaps.all():
            names = [name for name, gap in zip(table.names, gaps, strict=True) if gap]
            raise InputError(f"{path}: {image} has no {listed(names)}; fill in or remove its row")
    return table


def _predict(run: Run, table: FeatureTable, model: Model) -> list[list]:
    """Write ``predictions.csv``, and return its rows."""
    with run.stage("classify", LIBRARIES):
        probabilities = model.probabilities(table.values, table.names)
    columns = zip(table.images, model.decide(probabilities), probabilities.tolist(), strict=True)
    rows = [[image, model.classes[decision], *chances] for image, decision, chances in columns]
    header = ["image", "prediction", *(f"p_{name}" for name in model.classes)]
    write_csv(run.path("predictions.csv"), header, rows)
    return rows


def classify_job(
    paths: Sequence[Path], out: Path, settings: ClassifySettings, spread: Spread | None = None
) -> Summary:
    """Classify the photographs in `paths`, or the rows of one table of features."""
    content = read_model(settings.model, MODEL_KIND)
    with blaming(settings.model):
        model = Model.from_dict(content)
    finish: Callable[..., Summary]
    errors: list[str] = []
    if any(path.suffix.lower() in TABLE_SUFFIXES and not path.is_dir() for path in paths):
        if len(paths) > 1 or settings.masks or settings.depth or settings.pixel_size:
            raise UsageError("give a table by itself, without --masks, --depth or --pixel-size")
        run = Run(COMMAND, out, settings, [*paths, settings.model])
        run.summary["device"] = "cpu"
        rows, finish = _predict(run, _read_table(paths[0], model), model), run.finish
    else:
        _check_measurable(model, settings)
        study, table = measure(COMMAND, paths, out, settings, spread)
        rows, errors = (
            _predict(study.run, table, model),
            [r.error for r in study.results if r.error],
        )
        decisions = iter(row[1] for row in rows)
        results = [
            result if result.error else replace(result, figures={"prediction": next(decisions)})
            for result in study.results
        ]
        finish = Study(study.run, results).finish
    figures = {
        "succeeded": len(rows),
        "method": model.method,
        "predictions": {name: sum(row[1] == name for row in rows) for name in model.classes},
        "model_validation": content.get("validation"),
    }
    return finish(figures, lambda summary: predictions_report(rows, errors, summary))
