"""``lesion classify``: photographs, or their features, to probabilities and a decision."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpuskin.commands.lesion.features import Measuring
from gpuskin.errors import InputError, UsageError, blaming
from gpuskin.io.output import write_csv
from gpuskin.report.page import render
from gpuskin.study import Summary

if TYPE_CHECKING:
    from gpuskin.io.tables import FeatureTable
    from gpuskin.learn.model import Model

TABLE = "predictions.csv"
LIBRARIES = "numpy, scipy"
ROWS_SHOWN = 2000


@dataclass(frozen=True, kw_only=True)
class Classify(Measuring):
    """Give each lesion's probabilities and a decision. For research, not diagnosis."""

    name = "lesion classify"
    shown = ("method",)

    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Images, folders or one features.csv.")
    ]
    model: Annotated[Path, typer.Option(metavar="FILE", help="From `lesion train`.")]

    def run(self) -> Summary:
        from gpuskin.io.models import read_model
        from gpuskin.io.sheets import TABLE_SUFFIXES
        from gpuskin.learn.model import Model

        stored = read_model(self.model, "lesion")
        with blaming(self.model):
            model = Model.from_dict(stored)
        about = {"method": model.method, "model_validation": stored.get("validation")}
        if any(path.suffix.lower() in TABLE_SUFFIXES and not path.is_dir() for path in self.paths):
            return self._classify_table(model, about)
        return self._classify_photographs(model, about)

    def _classify_table(self, model: Model, about: Summary) -> Summary:
        from gpuskin.io.tables import feature_chunks

        if len(self.paths) > 1 or self.masks or self.depth or self.pixel_size:
            raise UsageError("give a table by itself, without --masks, --depth or --pixel-size")
        (path,), rows = self.paths, []
        with self.result(TABLE) as run:
            with run.stage("classify", LIBRARIES), run.reading("csv, openpyxl"):
                for chunk in feature_chunks(path, only=model.features):
                    with blaming(path):
                        rows += _predict(chunk, model, "fill in or remove its row")
            write_csv(run.path(TABLE), _header(model), rows)
            figures = {"device": "cpu", "succeeded": len(rows), **_counts(rows, model), **about}
            return run.finish(figures, partial(page, rows, []))

    def _classify_photographs(self, model: Model, about: Summary) -> Summary:
        self._check_measurable(model)
        with self.measured(TABLE) as (study, table):
            with study.run.stage("classify", LIBRARIES):
                rows = _predict(table, model, "measure all the photographs with the same options")
            study.write_table(TABLE, _header(model), rows)
            decisions = iter(decision for _, decision, *_ in rows)
            for index, result in enumerate(study.results):
                if not result.error:
                    outcome = replace(result.outcome, figures={"prediction": next(decisions)})
                    study.results[index] = replace(result, outcome=outcome)
            return study.finish(_counts(rows, model) | about, partial(page, rows, study.errors))

    def _check_measurable(self, model: Model) -> None:
        """Refuse, before any image is read, a model that needs what these options do not give."""
        from gpuskin.learn.model import listed
        from gpuskin.lesion import feature_names

        if not (missing := sorted(set(model.features) - set(self.feature_names))):
            return
        if foreign := sorted(set(missing) - set(feature_names(True, True))):
            raise InputError(
                f"{self.model}: needs features that gpuskin does not measure: {listed(foreign)};"
                " classify a table that has them"
            )
        flags = ["--depth"] * bool(set(missing) - set(feature_names(False, True)))
        flags += ["--pixel-size"] * bool(set(missing) - set(feature_names(True, False)))
        raise InputError(f"{self.model}: needs {listed(missing)}; give {' and '.join(flags)}")


def _header(model: Model) -> list[str]:
    return ["image", "prediction", *(f"p_{name}" for name in model.classes)]


def _predict(table: FeatureTable, model: Model, way_out: str) -> list[list]:
    """Return the rows of ``predictions.csv``. `way_out` ends the error for a row with a gap."""
    import numpy as np

    from gpuskin.learn.model import listed

    gaps = np.isnan(table.values[:, model.columns_in(table.names)])
    lacking = gaps[:, ~np.isin(model.features, model.optional)].any(axis=1) | gaps.all(axis=1)
    for row in np.flatnonzero(lacking):
        names = [name for name, gap in zip(model.features, gaps[row], strict=True) if gap]
        raise InputError(f"{table.images[row]} has no {listed(names)}; {way_out}")
    probabilities = model.probabilities(table.values, table.names)
    columns = zip(table.images, model.decide(probabilities), probabilities.tolist(), strict=True)
    return [[image, model.classes[decision], *row] for image, decision, row in columns]


def _counts(rows: Sequence[list], model: Model) -> Summary:
    decided = Counter(decision for _, decision, *_ in rows)
    return {"predictions": {name: decided[name] for name in model.classes}}


def page(rows: Sequence[list], errors: Sequence[str], summary: Summary) -> str:
    """Return the page for the `rows` of ``predictions.csv``."""
    return render(
        "lesion/classify.html",
        title=rows[0][0] if len(rows) == 1 else f"{len(rows):,} lesions",
        summary=summary,
        rows=rows[:ROWS_SHOWN],
        errors=errors,
    )
