"""The values that a choice can take, for methods and commands alike.

They stand apart from the methods so that ``--help`` can list them without an array library.
"""

from typing import Literal

Device = Literal["auto", "cpu", "gpu"]
Skin = Literal["auto", "dark", "fair"]
SimulatedSkin = Literal["dark", "fair", "realistic"]
HandWork = Literal["sheet", "levels", "marks", "region", "corrections"]
MarksUnit = Literal["px", "um"]
Order = Literal["rows", "snake-rows", "columns", "snake-columns"]
Corner = Literal["top-left", "top-right", "bottom-left", "bottom-right"]
TextureMethod = Literal["kmeans", "hdbscan"]
DrawnOn = Literal["displayed", "stored"]
SegmentMethod = Literal["learned", "polar", "threshold"]
ClassifierMethod = Literal["kernel", "stepwise", "bayes"]
Criterion = Literal["accuracy", "cost"]
Points = Literal["rows", "columns", "pixels"]
