"""Options that several ``lesion`` commands take."""

from typing import Annotated

import typer

# Beside a model, the table of its training images' patients.
GROUPS = "groups.csv"
LIBRARIES = "numpy, scipy, scikit-learn"
LABELS = typer.Option(metavar="CSV", help="A CSV or xlsx table with a column that names the image.")
TARGET = typer.Option(
    metavar="COLUMN",
    help="The column of diagnoses. Repeat it if each class has a column of 1 or X.",
)
Group = Annotated[
    str | None,
    typer.Option(
        metavar="COLUMN",
        help="What to keep on one side of every test: a column, folder, image or none. By default,"
        " the patients and lesions that columns or folders name, and copies of a photograph.",
    ),
]
Positive = Annotated[
    str | None, typer.Option(metavar="CLASS", help="The positive class, such as melanoma.")
]
