"""The score of a fitted estimator on the rows that it did not see."""

import warnings
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.dummy import DummyClassifier
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.utils import get_tags

from kernelopt.base.arrays import Array
from kernelopt.base.errors import InputError
from kernelopt.tuning.scoring import Sample, for_classes, takes_weights


class EstimatorScorer:
    """A scikit-learn scorer or a function, with the sample weights if it takes them."""

    def __init__(self, estimator: Any, scoring: Any, sample: Sample) -> None:
        self._classes, self._tags = sample.classes, get_tags(estimator)
        if scoring is None and (is_classifier(estimator) or is_regressor(estimator)):
            scoring = "accuracy" if is_classifier(estimator) else "r2"
        if scoring is None or (sample.y is None and not callable(scoring)):
            raise InputError(
                "A novelty detector has no score of its own. Pass scoring=f, where f(model, X, y) "
                "scores it; or pass y, with 1 for inliers and -1 for outliers, and a scorer such "
                "as 'roc_auc'."
            )
        if callable(scoring):
            self.name = getattr(scoring, "__name__", repr(scoring))
        elif isinstance(scoring, str) and scoring in get_scorer_names():
            self.name = scoring
        else:
            remedy = " 'neg_loss' is for a Problem." * (scoring == "neg_loss")
            raise InputError(
                "scoring must be a function f(model, X, y), a scikit-learn scorer or its name "
                f"(such as 'f1_macro' or 'neg_mean_squared_error'), got {scoring!r}.{remedy}"
            )
        self._scorer = for_classes(get_scorer(scoring), sample.classes)
        methods = getattr(self._scorer, "_response_method", ())
        self._methods = [methods] if isinstance(methods, str) else list(methods)
        if isinstance(scoring, str) and sample.classes is not None:
            self._require_suited(sample.classes)

    def _require_suited(self, classes: Array) -> None:
        """Tries the scorer on a constant model, so that it cannot fail after every fit."""
        y = np.tile(classes, 2)
        X = np.zeros((len(y), 1))
        try:
            with warnings.catch_warnings(action="ignore"):
                self._scorer(DummyClassifier().fit(X, y), X, y)
        except (ValueError, TypeError) as error:
            raise InputError(
                f"scoring={self.name!r} cannot score these {len(classes)} classes: {error} Use one "
                "such as 'balanced_accuracy', 'f1_macro' or 'roc_auc_ovr'."
            ) from None

    def require_method(self, estimators: list[Any]) -> None:
        found = (hasattr(each, name) for each in estimators for name in self._methods)
        if self._methods and estimators and not any(found):
            raise InputError(
                f"scoring={self.name!r} needs {' or '.join(self._methods)}, which "
                f"{estimators[0]!r} lacks. Use another score; or for probabilities, "
                "probability=True or KernelClassifier."
            )

    def __call__(self, model: Any, X: Any, y: Any, weights: Array | None) -> float:
        weighted = weights is not None and takes_weights(self._scorer)
        return float(self._scorer(model, X, y, **({"sample_weight": weights} if weighted else {})))

    @property
    def can_pool(self) -> bool:
        """Whether it is known what the scorer will ask of a model, as it is not of a function."""
        return bool(self._methods)

    def response(self, model: Any, X: Any) -> tuple[str, Array]:
        """The name of the method that the scorer would call, and what it gives."""
        name = next((name for name in self._methods if hasattr(model, name)), self._methods[0])
        return name, getattr(model, name)(X)

    def pooled(self, responses: list[tuple[str, Array]], y: Any, weights: Array | None) -> float:
        values = np.concatenate([each for _, each in responses])
        return self(
            _Answers(responses[0][0], values, self._classes, self._tags), values, y, weights
        )


class _Answers(BaseEstimator):
    """A model with one method, which gives these values."""

    def __init__(self, method: str, values: Array, classes: Array | None, tags: Any) -> None:
        def answer(X: Any) -> Array:
            return values

        answer.__name__ = method
        setattr(self, method, answer)
        self.classes_, self._tags = classes, tags

    def __sklearn_tags__(self) -> Any:
        return self._tags
