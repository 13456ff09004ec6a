"""The certificate of a model that scikit-learn fitted."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn import kernel_ridge, svm

from kernelopt.base.arrays import Array, Index, dense
from kernelopt.base.errors import InputError
from kernelopt.batch.jobs import Job, Jobs
from kernelopt.certificate import Certificate
from kernelopt.certifying import certify
from kernelopt.fits import Subsets
from kernelopt.fits.table import joint_certificate
from kernelopt.modelling.problem import Problem
from kernelopt.solving import libsvm_scale
from kernelopt.svm.classifiers import SVC, NuSVC, pair_indices
from kernelopt.svm.regressors import SVR, NuSVR, OneClassSVM
from kernelopt.svm.ridge import KernelRidge

PRESETS = {
    svm.SVC: SVC,
    svm.NuSVC: NuSVC,
    svm.SVR: SVR,
    svm.NuSVR: NuSVR,
    svm.OneClassSVM: OneClassSVM,
    kernel_ridge.KernelRidge: KernelRidge,
}
_OTHER_DATA = "This is not the data that the model was fitted on: {}. Pass the same rows, in order."


def audit(
    fitted: Any, X: Any, y: Any = None, *, sample_weight: Any = None, tol: float = 1e-6
) -> Certificate:
    """How far a fitted scikit-learn model is from the optimum of its own problem.

    Args:
        fitted: An SVC, NuSVC, SVR, NuSVR, OneClassSVM or KernelRidge.
        X: The rows that it was fitted on.
        y: Their targets.
        sample_weight: The weights that it was fitted with.
        tol: The relative gap that counts as certified.

    Returns:
        The certificate of its coefficients and intercept as they are. For several classes or
        outputs the objectives are sums over the problems, and the relative gap is their worst.

    Raises:
        NotPSDError: If its kernel is indefinite on X, when there is nothing to certify.
    """
    kind: Any = next((ours for theirs, ours in PRESETS.items() if isinstance(fitted, theirs)), None)
    if kind is None:
        raise InputError(
            f"audit takes one of {', '.join(each.__name__ for each in PRESETS)}, got {fitted!r}. "
            "From a pipeline pass pipeline[-1] with pipeline[:-1].transform(X), and from a search "
            "its best_estimator_."
        )
    if not hasattr(fitted, "dual_coef_"):
        raise InputError(f"{fitted!r} is not fitted. Call its fit method first.")
    preset = kind(**{name: getattr(fitted, name) for name in kind().get_params()})
    if kind is not KernelRidge:
        preset.gamma = fitted._gamma  # "scale" has been resolved, and without the weights
    jobs = preset._jobs(X, y, sample_weight)
    size = jobs[0].source.rows.shape[0]
    models = (
        _ridges(fitted, preset, jobs) if kind is KernelRidge else _machines(fitted, preset, jobs)
    )
    certificates = [_judge(job, *model, tol) for job, model in zip(jobs, models, strict=True)]
    subsets = jobs.subsets if isinstance(jobs, Jobs) else Subsets(size, len(jobs))
    return joint_certificate(certificates, subsets)


def _judge(job: Job, coef: Array, intercept: float, tol: float) -> Certificate:
    coef = coef if job.rows is None else coef[job.rows]
    return judge_machine(job.problem(), coef, intercept, coef, tol=tol)


def judge_machine(
    problem: Problem, coef: Array, intercept: float, multipliers: Array, **settings: Any
) -> Certificate:
    """`certify`, for coefficients and multipliers in LIBSVM's units."""
    scale, offsets = 1.0, None
    if problem.loss.task == "novelty":
        scale = 1 / libsvm_scale(problem)
        intercept, offsets = 0.0, [-scale * intercept]
    elif problem.offset_names == ("rho",):  # nu-SVC is published with its margin scaled to 1
        scale = problem.loss.nu / (np.abs(coef).sum() or 1.0)  # type: ignore[attr-defined]
        offsets = [scale]
    dual = 2 * problem.lam * (scale * multipliers)
    return certify(problem, scale * coef, scale * intercept, dual, offsets=offsets, **settings)


def _ridges(fitted: Any, preset: Any, jobs: list[Job]) -> list[tuple[Array, float]]:
    if not _same_rows(fitted.X_fit_, preset.X_fit_):
        raise InputError(_OTHER_DATA.format("X differs from its X_fit_"))
    columns = fitted.dual_coef_.reshape(len(fitted.dual_coef_), -1).T
    if len(columns) != len(jobs):
        raise InputError(_OTHER_DATA.format(f"it has {len(columns)} outputs, not {len(jobs)}"))
    return [(column, 0.0) for column in columns]


def _machines(fitted: Any, preset: Any, jobs: list[Job]) -> Iterator[tuple[Array, float]]:
    """Each problem's coefficients on all rows and its intercept, in kernelopt's signs."""
    X, scheme = jobs[0].source.rows, getattr(preset, "_scheme", None)
    weights = jobs[0].arguments["sample_weight"] if scheme is None else scheme.labels >= 0
    support, table = _support(fitted, X, np.flatnonzero(weights)), dense(fitted.dual_coef_)
    if scheme is not None:
        if not np.array_equal(fitted.classes_, scheme.classes):
            raise InputError(_OTHER_DATA.format(f"its classes are {fitted.classes_.tolist()}"))
        if len(fitted.n_support_) != len(scheme.classes) or len(table) != len(scheme.classes) - 1:
            raise InputError(
                "scikit-learn dropped a class that has no weight, so this model's attributes do "
                "not match its classes_. Fit it again without that class's rows."
            )
        owners = np.repeat(np.arange(len(scheme.classes)), fitted.n_support_)
        if not np.array_equal(owners, scheme.labels[support]):
            raise InputError(_OTHER_DATA.format("its support vectors have other labels"))
    if scheme is None or len(scheme.classes) == 2:
        yield np.bincount(support, table.ravel(), X.shape[0]), float(fitted.intercept_[0])
        return
    pairs = itertools.combinations(scheme.present, 2)
    for (i, j), index in zip(pairs, pair_indices(scheme), strict=True):
        coef = table[j - 1] * (owners == i) + table[i] * (owners == j)
        yield -np.bincount(support, coef, X.shape[0]), -float(fitted.intercept_[index])


def _support(fitted: Any, X: Any, used: Index) -> Index:
    """The support's rows in X. scikit-learn counts only the rows that have weight."""
    if fitted.shape_fit_[0] != X.shape[0]:
        raise InputError(_OTHER_DATA.format(f"it had {fitted.shape_fit_[0]:,} rows"))
    support = np.asarray(fitted.support_, np.intp)
    if fitted.support_vectors_.shape[0] == 0:
        return support
    for rows in (used[np.minimum(support, len(used) - 1)], support):
        if _same_rows(fitted.support_vectors_, X[rows]):
            return rows
    raise InputError(_OTHER_DATA.format("its support vectors are not among these rows and weights"))


def _same_rows(kept: Any, given: Any) -> bool:
    """Equal but for rounding to float32."""
    return kept.shape == given.shape and abs(kept - given).max() <= 1e-6 * abs(given).max()
