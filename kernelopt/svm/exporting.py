"""The presets as ONNX models. Each is given to skl2onnx as the scikit-learn machine that it is."""

import copy
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn import svm
from sklearn.base import is_classifier, is_outlier_detector, is_regressor
from sklearn.compose import ColumnTransformer
from sklearn.exceptions import NotFittedError
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_is_fitted

from kernelopt.base.arrays import Array, dense, is_sparse
from kernelopt.base.errors import InputError, KerneloptError
from kernelopt.estimators.base import KernelEstimator
from kernelopt.svm.auditing import PRESETS
from kernelopt.svm.base import Preset
from kernelopt.svm.ridge import KernelRidge

_KERNELS = ("linear", "poly", "rbf", "sigmoid")
#: The exported model is tried on this many rows, or on fewer if they would hold more values.
_ROWS, _VALUES = 200, 1 << 22
#: It may differ in this share of the labels, or by this share of the values' range.
_ALLOWED = 0.01


def to_onnx(model: Any, X: Any, **arguments: Any) -> Any:
    """A fitted preset, or a pipeline or search that holds one, as an ONNX model.

    ONNX computes kernel machines in float32. The result is tried on some rows of X in onnxruntime,
    and a warning says if it does not predict as `model` does.

    Args:
        model: Its kernel must be "linear", "poly", "rbf" or "sigmoid". It is not changed.
        X: Rows that it takes, such as the training rows. The result has one float32 input, "X".
            If a `ColumnTransformer` takes a data frame, it has an input for each column instead.
        **arguments: For `skl2onnx.to_onnx`, such as `target_opset` and `options`. A classifier's
            second output is a matrix, unless `options` asks for "zipmap".

    Returns:
        An `onnx.ModelProto`. Its `SerializeToString()` gives the contents of a .onnx file.
    """
    try:
        import onnxruntime  # noqa: F401
        import skl2onnx
    except ImportError as error:
        raise KerneloptError(
            f"to_onnx needs skl2onnx and onnxruntime ({error}). Install them with: "
            "pip install 'kernelopt[onnx]'"
        ) from None
    try:
        check_is_fitted(model)
    except (NotFittedError, TypeError):
        raise InputError(f"to_onnx takes a fitted estimator, got {model!r}. Call fit.") from None
    copies: dict[int, Any] = {}
    plain, rows = _without_presets(model, copies), _sample(X)
    expected = _answers(model, rows)
    inputs = _inputs(rows, any(isinstance(each, ColumnTransformer) for each in copies.values()))
    options = _options(plain, arguments.pop("options", None) or {}, copies)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*prob[AB]_", FutureWarning)  # which skl2onnx reads
        exported = skl2onnx.to_onnx(plain, inputs, options=options, **arguments)
    if expected is not None and "initial_types" not in arguments:  # those are other inputs
        fault = _fault(model, exported, inputs, expected)
        if fault is not None:
            warnings.warn(f"On rows of X, the ONNX model {fault}", stacklevel=2)
    return exported


def _without_presets(value: Any, copies: dict[int, Any]) -> Any:
    """A copy, with scikit-learn's machine for each fitted preset. `copies` gets them by `id`."""
    if type(value) in (list, tuple):
        return type(value)(_without_presets(item, copies) for item in value)
    if isinstance(value, KernelEstimator):
        raise InputError(
            f"ONNX has no operator for a {type(value).__name__}'s kernels and losses. Fit a preset "
            "of kernelopt.svm, such as SVC or SVR, or deploy the file that `save` writes."
        )
    if isinstance(value, Preset | KernelRidge) and hasattr(value, "dual_coef_"):
        copies[id(value)] = _ridge(value) if isinstance(value, KernelRidge) else _machine(value)
    elif type(value).__module__.startswith("sklearn.") and hasattr(value, "__dict__"):
        copies[id(value)] = twin = copy.copy(value)
        vars(twin).update({name: _without_presets(x, copies) for name, x in vars(value).items()})
    return copies.get(id(value), value)


def _require_kernel(preset: Any, name: Any) -> None:
    if name not in _KERNELS:
        raise InputError(
            f"ONNX has the kernels {', '.join(_KERNELS)}, but this {type(preset).__name__} has "
            f"kernel={name!r}. Fit it with one of those, or deploy it as a pickle."
        )


def _machine(preset: Any) -> Any:
    _require_kernel(preset, preset.kernel)
    twin = next(theirs for theirs, ours in PRESETS.items() if isinstance(preset, ours))()
    vars(twin).update(vars(preset))
    if is_classifier(preset):
        _require_plain_votes(preset)
        twin.probability = len(preset.probA_) > 0
        vars(twin).update(probA_=preset.probA_, probB_=preset.probB_)
    return _with_support(twin, preset.support_vectors_, preset.dual_coef_)


def _require_plain_votes(preset: Any) -> None:
    scheme = preset._scheme
    if absent := np.delete(scheme.classes, scheme.present).tolist():
        raise InputError(
            f"The class {absent[0]!r} has no weight, and ONNX cannot hold a class without a "
            "function. Fit again without that class's rows."
        )
    if preset.break_ties and len(scheme.classes) > 2:
        raise InputError(
            "ONNX gives tied votes to the first class, and this model has break_ties=True. Call "
            "set_params(break_ties=False) on it, which needs no new fit."
        )
    if len(preset.probA_) and preset._sigmoids is None:
        raise InputError(
            "This model's probabilities are those of release 0.1.0, and ONNX has only Platt's. "
            "Fit it again."
        )


def _with_support(twin: Any, rows: Any, coef: Any) -> Any:
    rows, coef = dense(rows), dense(coef)
    if len(rows) == 0:  # ONNX would take the coefficients for those of a linear model
        rows, coef = np.zeros((1, twin.n_features_in_)), np.zeros((1, 1))
    twin.support_vectors_, twin.dual_coef_, twin.support_ = rows, coef, np.arange(len(rows))
    return twin


def _ridge(ridge: KernelRidge) -> Any:
    """skl2onnx has no converter for it, but each output is an SVR's sum, with no intercept."""
    name, rows = "poly" if ridge.kernel == "polynomial" else ridge.kernel, dense(ridge.X_fit_)
    _require_kernel(ridge, name)
    if name == "poly" and not float(ridge.degree).is_integer():
        raise InputError(f"ONNX has whole degrees only, got {ridge.degree}. Fit with a whole one.")

    def outputs() -> Iterator[Any]:
        for coef in ridge.dual_coef_.reshape(len(rows), -1).T:
            twin = svm.SVR(kernel=name, degree=int(ridge.degree), coef0=ridge.coef0)
            twin._gamma = 1 / rows.shape[1] if ridge.gamma is None else ridge.gamma
            twin.intercept_, twin.n_features_in_ = np.zeros(1), rows.shape[1]
            yield _with_support(twin, rows, coef[None])

    several = MultiOutputRegressor(svm.SVR())
    several.estimators_ = list(outputs())
    return several if len(several.estimators_) > 1 else several.estimators_[0]


def _sample(X: Any) -> Any:
    """Rows from all over X, which may be sorted."""
    X = X.tocsr() if is_sparse(X) else X if hasattr(X, "shape") else np.asarray(X)
    if len(X.shape) == 0 or X.shape[0] == 0:
        raise InputError(f"X must have rows that the model takes, got the shape {X.shape}.")
    count = min(X.shape[0], _ROWS, 1 + _VALUES // max(1, int(np.prod(X.shape[1:]))))
    return _safe_indexing(X, np.linspace(0, X.shape[0] - 1, count).astype(np.intp))


def _inputs(rows: Any, by_column: bool) -> Any:
    """The rows in ONNX's types: float32 and text."""
    if by_column and hasattr(rows, "select_dtypes"):
        numbers = rows.select_dtypes(["number", "bool"]).columns
        return rows.astype({name: np.float32 if name in numbers else object for name in rows})
    array = dense(rows) if is_sparse(rows) else np.asarray(rows)
    return array.astype(str if isinstance(array.flat[0], str) else np.float32)


def _options(plain: Any, given: dict[Any, Any], copies: dict[int, Any]) -> dict[Any, Any] | None:
    """skl2onnx knows a step by its name, its class or its `id`. The last two have changed."""
    keys: dict[Any, Any] = {ours: theirs for theirs, ours in PRESETS.items()}
    keys |= {old: id(new) for old, new in copies.items()}
    options = {keys.get(key, key): value for key, value in given.items()}
    matrix = {"zipmap": False} if is_classifier(plain) and "zipmap" not in repr(given) else {}
    if any(isinstance(key, str) for key in given):  # names cannot stand beside the others
        return matrix | options
    if matrix:
        options[id(plain)] = matrix | options.get(id(plain), {})
    for each in copies.values():  # or skl2onnx would take each class's score with the wrong sign
        if isinstance(each, OneVsRestClassifier) and not hasattr(each, "predict_proba"):
            options[id(each)] = {"raw_scores": True} | options.get(id(each), {})
    return options or None


def _answers(model: Any, rows: Any) -> Array | None:
    """Rounding may move any row on a one-class boundary across it, so that has its values."""
    if is_outlier_detector(model):
        return model.decision_function(rows)
    return model.predict(rows) if is_classifier(model) or is_regressor(model) else None


def _run(exported: Any, inputs: Any) -> list[Any]:
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 4  # its errors are raised too
    session = onnxruntime.InferenceSession(
        exported.SerializeToString(), settings, providers=["CPUExecutionProvider"]
    )
    is_matrix = isinstance(inputs, np.ndarray)
    arrays = [inputs] if is_matrix else [inputs[[name]].to_numpy() for name in inputs]
    return session.run(None, {x.name: a for x, a in zip(session.get_inputs(), arrays, strict=True)})


def _fault(model: Any, exported: Any, inputs: Any, expected: Array) -> str | None:
    """How the exported model fails to give the expected answers, if it does."""
    try:
        outputs = _run(exported, inputs)
    except Exception as error:  # onnxruntime's errors have no base of their own
        return f"could not be run, and so is unchecked. onnxruntime says: {error}"
    found = np.reshape(outputs[1 if is_outlier_detector(model) else 0], expected.shape)
    if is_classifier(model):
        wrong = np.sum(found != expected)
        agrees, how = wrong <= _ALLOWED * len(found), f"in {wrong} of {len(found)} labels"
    else:
        worst, size = np.abs(found - expected).max(), np.ptp(expected) or np.abs(expected).max()
        agrees, how = worst <= _ALLOWED * size, f"by up to {worst:.2g}, in a range of {size:.2g}"
    if agrees:
        return None
    return (
        f"differs from this one {how}. The usual cause is that ONNX computes in float32, which has "
        "7 digits. Centre and scale the columns, or regularise the model more."
    )
