"""Folds, and the scores of a fit on the rows that it did not see."""

import copy
import inspect
import numbers
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from sklearn import model_selection
from sklearn.base import BaseEstimator
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.utils import ClassifierTags, RegressorTags
from sklearn.utils.metaestimators import available_if

from kernelopt import losses
from kernelopt.base.arrays import Array, Index
from kernelopt.base.errors import InputError
from kernelopt.base.lazy import special
from kernelopt.base.parts import summands
from kernelopt.base.validation import plural
from kernelopt.losses.binding import depends_on_residual
from kernelopt.losses.joint import total
from kernelopt.modelling.problem import Problem, form_of
from kernelopt.solution import Solution


class Fold(NamedTuple):
    """The rows to fit, or None for all but the others; and the rows with weight to score."""

    train: Index | None
    test: Index

    def counts(self, size: int) -> Array:
        """How often each row is fitted."""
        if self.train is None:
            return 1.0 - np.bincount(self.test, minlength=size)
        return np.bincount(self.train, minlength=size).astype(float)


class Sample(NamedTuple):
    """The rows to split.

    Attributes:
        used: Those that take part.
        labels: Each row's index in `classes`, if there are classes.
    """

    X: Any
    y: Any
    size: int
    used: Index
    classes: Array | None
    labels: Array | None


def folds_of(problem: Problem, cv: Any, groups: Any) -> list[Fold]:
    form, classes = form_of(problem), problem.classes
    labels = None if classes is None else (problem.y == classes[1]).astype(int)
    sample = Sample(problem.X, problem.y, form.size, form.used_rows, classes, labels)
    return split(sample, cv, groups)


def split(sample: Sample, cv: Any, groups: Any) -> list[Fold]:
    """The folds, checked so that each can be fitted and scored."""
    size, used, labels = sample.size, sample.used, sample.labels
    if groups is not None and len(groups := np.asarray(groups)) != size:
        raise InputError(f"groups has {len(groups)} entries, but X has {size} rows.")
    if isinstance(cv, model_selection.LeaveOneOut):  # with no list of n - 1 rows for each row
        _require_rows(sample, 2, "two that leave-one-out needs")
        return [Fold(None, row) for row in used[:, None]]
    if isinstance(cv, numbers.Real):
        splitter = _splitter(sample, cv, grouped=groups is not None)
        chosen = (None if each is None else each[used] for each in (labels, groups))
        pairs: Any = ((used[a], used[b]) for a, b in splitter.split(used, *chosen))
    elif hasattr(cv, "split") and not isinstance(cv, str):
        _require_rows(sample, *_stratified_folds(cv))
        pairs = cv.split(sample.X, sample.y if labels is None else labels, groups)
    elif isinstance(cv, Iterable) and not isinstance(cv, str):
        pairs = cv
    else:
        raise InputError(
            f"cv must be a number of folds, a share of rows to hold out, a scikit-learn splitter "
            f"or a list of (train, test) indices, got {cv!r}."
        )
    rows, weighted = np.arange(size), np.isin(np.arange(size), used)
    try:
        folds = [Fold(*(rows[part][weighted[part]] for part in (a, b))) for a, b in pairs]
    except (ValueError, IndexError, TypeError) as error:
        raise InputError(f"cv={cv!r:.80} cannot split these {size} rows: {error}") from None
    folds = [fold for fold in folds if len(fold.test)]
    if not folds:
        raise InputError(f"cv={cv!r:.80} leaves no rows with weight to validate on. Use cv=5.")
    for index, fold in enumerate(folds):
        assert fold.train is not None
        if len(fold.train) == 0 or (labels is not None and np.ptp(labels[fold.train]) == 0):
            lacks = "one of the classes" if len(fold.train) else "any rows with weight"
            raise InputError(
                f"Fold {index} of cv={cv!r:.80} would be fitted without {lacks}. Use a stratified "
                "splitter, or give cv as a number."
            )
    return folds


def _splitter(sample: Sample, cv: Any, *, grouped: bool) -> Any:
    """Shuffled, since data often comes sorted, and seeded, so that a search can be repeated."""
    used, labels = sample.used, sample.labels
    if 0 < cv < 1:
        _require_rows(sample, 2, "two that a hold-out split needs")
        name = "Group" if grouped else "" if labels is None else "Stratified"
        return getattr(model_selection, f"{name}ShuffleSplit")(1, test_size=cv, random_state=0)
    if not isinstance(cv, numbers.Integral) or not 2 <= int(cv) <= len(used):
        raise InputError(
            f"cv must be a number of folds from 2 to the {len(used)} rows with weight, or a share "
            f"to hold out between 0 and 1, got {cv!r}."
        )
    _require_rows(sample, int(cv), f"{cv} folds")
    name = "GroupKFold" if grouped else "KFold"
    if labels is not None:
        name = f"Stratified{name}"
    return getattr(model_selection, name)(cv, shuffle=True, random_state=0)


def _stratified_folds(cv: Any) -> tuple[int, str]:
    count = cv.n_splits if isinstance(cv, model_selection.StratifiedKFold) else 1
    return count, f"{count} folds"


def _require_rows(sample: Sample, least: int, what: str) -> None:
    """Every fit needs two classes. Of any others that are too small, scikit-learn warns."""
    used, labels = sample.used, sample.labels
    counts = np.array([len(used)]) if labels is None else np.bincount(labels[used])
    second = np.argsort(counts, kind="stable")[-2:][0]
    if (fewest := int(counts[second])) < least:
        owner = "X"
        if sample.classes is not None:
            owner = f"The class {sample.classes.tolist()[second]!r}"
        raise InputError(
            f"{owner} has only {fewest} {plural('row', fewest)} with weight, fewer "
            f"than the {what}. {'Use fewer folds, or add' if fewest > 1 else 'Add'} rows."
        )


class Fitted(BaseEstimator):
    """A fit as scorers see it. On the validation rows its decision values are known already.

    Attributes:
        solution: None if the values are pooled from the fits of leave-one-out.
    """

    def __init__(self, problem: Problem, solution: Solution | None, X: Any, values: Array) -> None:
        self.problem, self.solution, self.X, self.values = problem, solution, X, values
        if problem.classes is not None:
            self.classes_ = problem.classes

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if self.problem.loss.task == "classification":
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        elif self.problem.loss.task == "regression":
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        return tags

    def decision_function(self, X: Any) -> Array:
        if X is self.X:
            return self.values
        if self.solution is None:
            raise InputError(
                "With leave-one-out, a scorer can predict only the X that it is given."
            )
        return self.solution.decision_function(X, n_jobs=1)

    def predict(self, X: Any) -> Array:
        values, problem = self.decision_function(X), self.problem
        if problem.loss.task == "regression":
            return problem.loss.predict(values)
        labels = np.array([-1, 1]) if problem.classes is None else problem.classes
        return labels[(values > 0).astype(np.intp)]

    @available_if(lambda self: type(self.problem.loss) is losses.Logistic)
    def predict_proba(self, X: Any) -> Array:
        return special.expit(np.outer(self.decision_function(X), [-1, 1]))


class Scorer:
    """Scores decision values, weighted by the problem's sample weights. Higher is better."""

    def __init__(self, problem: Problem, scoring: Any) -> None:
        self.problem = problem
        scoring = _default_scoring(problem) if scoring is None else scoring
        self._scorer: Callable[..., float] | None = None
        if callable(scoring):
            self._scorer, self.name = scoring, getattr(scoring, "__name__", repr(scoring))
        elif isinstance(scoring, str) and scoring in ("neg_loss", *get_scorer_names()):
            self.name = scoring
            if scoring != "neg_loss" and (scoring != "accuracy" or problem.classes is None):
                self._scorer = get_scorer(scoring)
        else:
            raise InputError(
                f"scoring must be a scikit-learn scorer, its name (such as 'roc_auc' or "
                f"'neg_mean_squared_error') or 'neg_loss', got {scoring!r}."
            )
        if problem.y is None and not callable(scoring):
            raise InputError(
                f"{problem.loss!r} has no targets to score against. Pass scoring=f, where "
                "f(model, X, y) scores model.decision_function or model.predict, and y is None."
            )
        self._scorer = for_classes(self._scorer, problem.classes)
        self._weighted = problem.sample_weight is not None and takes_weights(self._scorer)

    def __call__(
        self, fitted: Problem, solution: Solution | None, rows: Index, values: Array
    ) -> float:
        problem = self.problem
        y = None if problem.y is None else problem.y[rows]
        weights = None if problem.sample_weight is None else problem.sample_weight[rows]
        if self._scorer is not None:
            model = Fitted(fitted, solution, problem.X[rows], values)
            options = {"sample_weight": weights} if self._weighted else {}
            return float(self._scorer(model, model.X, y, **options))
        assert y is not None
        if problem.classes is not None:
            y = np.where(y == problem.classes[1], 1.0, -1.0)
        if self.name == "accuracy":
            return float(np.average((values > 0) == (y > 0), weights=weights))
        if isinstance(problem.loss, losses.JointLoss):
            weights = np.ones(len(y)) if weights is None else weights
            return -total(problem.loss, values, y, weights) / float(weights.sum())
        return -float(np.average(problem.loss.value(values, y), weights=weights))


def _default_scoring(problem: Problem) -> str:
    """R^2 suits only a loss that aims at the middle of the targets."""
    if problem.loss.task != "regression":
        return "accuracy"
    parts = (part for _, part in summands(problem.loss).terms)
    skewed = any(isinstance(part, losses.Pinball | losses.Expectile) for part in parts)
    return "r2" if depends_on_residual(problem.loss) and not skewed else "neg_loss"


def for_classes(scorer: Any, classes: Array | None) -> Any:
    """The scorer, with the later of two classes as its positive one if it would find none.

    scikit-learn's take the label 1 unless they are told another, and fail if no class has it.
    """
    metric, given = getattr(scorer, "_score_func", None), getattr(scorer, "_kwargs", {})
    if metric is None or classes is None or len(classes) != 2 or "pos_label" in given:
        return scorer
    option = inspect.signature(metric).parameters.get("pos_label")
    if option is None or (option.default is not None and option.default in classes.tolist()):
        return scorer
    averages = given.get("average", "binary") != "binary" and scorer._response_method == "predict"
    scorer = copy.copy(scorer)
    scorer._kwargs = given | {"pos_label": None if averages else classes.tolist()[1]}
    return scorer


def takes_weights(scorer: Any) -> bool:
    """scikit-learn's scorers take weights if their metric does."""
    if scorer is None:
        return False
    return "sample_weight" in inspect.signature(getattr(scorer, "_score_func", scorer)).parameters
