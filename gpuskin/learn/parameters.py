"""The tunable numbers of the classifiers."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class FitParameters:
    """The defaults were chosen by cross-validation on half of ISIC 2017 and of HAM10000.

    Attributes
    ----------
    ridge : float
        Of ``kernel``. A higher one gives a smoother fit.
    max_rows_a_class : int
        ``kernel`` samples a larger class down, since its work grows with the cube of the rows.
    stepwise_features, bayes_features : int
        The most that those methods select.
    novelty_margin : float
        A row is unlike the training set if it lies this many times as far out as the 95th
        percentile of held-out training rows. Raise it to withhold fewer predictions.
    """

    ridge: float = 0.1
    max_rows_a_class: int = 2500
    stepwise_features: int = 30
    bayes_features: int = 15
    novelty_margin: float = 1.3
