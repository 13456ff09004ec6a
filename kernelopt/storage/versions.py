"""Which version of the format a file needs: 1 if release 0.1.0 can read it, and otherwise 2.

The tables list all that the release knows, so they never grow. Whatever came later is in none of
them, and makes a file version 2 unless it has its default and is left out.
"""

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

NEWEST = 2

_PARAMETERS = "kernel loss penalty tol backend time_limit memory n_jobs progress"
_STATE = "solutions_ n_features_in_ feature_names_in_"
#: The arguments of each class.
_ARGUMENTS = {
    "estimators.KernelClassifier": f"{_PARAMETERS} lam C fit_intercept multiclass class_weight",
    "estimators.KernelRegressor": f"{_PARAMETERS} lam C fit_intercept",
    "estimators.NoveltyDetector": _PARAMETERS,
    "kernel.ChiSquared": "gamma",
    "kernel.Columns": "kernel columns",
    "kernel.Constant": "value",
    "kernel.Corrected": "kernel anchors basis",
    "kernel.Deformed": "kernel points weight neighbors",
    "kernel.Diffusion": "graph beta weight",
    "kernel.Dissimilarity": "d sigma",
    "kernel.Exp": "kernel",
    "kernel.FixedWidth": "kernel width",
    "kernel.FunctionKernel": "function vectorized",
    "kernel.Gaussian": "gamma",
    "kernel.Indexed": "kernel keys",
    "kernel.Intersection": "",
    "kernel.Landmarks": "kernel anchors basis places",
    "kernel.Laplace": "gamma metric",
    "kernel.LengthScales": "kernel scales",
    "kernel.Linear": "",
    "kernel.Mapped": "kernel function vectorized",
    "kernel.Matching": "weight k",
    "kernel.Matern": "length_scale nu",
    "kernel.MeanEmbedding": "kernel",
    "kernel.Mismatch": "k mismatches alphabet",
    "kernel.NodeTable": "nodes matrix",
    "kernel.Normalized": "kernel",
    "kernel.Nystroem": "kernel rank seed landmarks",
    "kernel.Periodic": "length_scale period",
    "kernel.Polynomial": "degree gamma coef0",
    "kernel.Power": "kernel exponent",
    "kernel.Precomputed": "",
    "kernel.Product": "parts",
    "kernel.Projected": "kernel anchors basis method eigenvalue",
    "kernel.RandomFourier": "kernel rank seed",
    "kernel.RationalQuadratic": "length_scale alpha",
    "kernel.RegularizedLaplacian": "graph beta weight",
    "kernel.Repaired": "kernel method",
    "kernel.Scaled": "kernel weight",
    "kernel.Shifted": "kernel anchors basis marks groups shift",
    "kernel.ShortestPath": "node_label",
    "kernel.Sigmoid": "gamma coef0",
    "kernel.Spectrum": "k",
    "kernel.Standardised": "kernel method centre spread",
    "kernel.Subsequences": "k decay shorter",
    "kernel.Substrings": "k decay",
    "kernel.Subtree": "decay ordered",
    "kernel.Sum": "parts",
    "kernel.Waves": "kernel frequencies",
    "kernel.WeightedDegree": "degree",
    "kernel.WeisfeilerLehman": "iterations node_label edge_label",
    "kernel.Words": "case_sensitive",
    "loss.Absolute": "",
    "loss.CvxpyLoss": "function task",
    "loss.DWD": "k",
    "loss.EnclosingBall": "nu",
    "loss.EpsilonInsensitive": "epsilon",
    "loss.Expectile": "tau",
    "loss.Exponential": "",
    "loss.FunctionLoss": "function task",
    "loss.HardMargin": "",
    "loss.Hinge": "",
    "loss.Huber": "delta",
    "loss.LogCosh": "",
    "loss.Logistic": "",
    "loss.NuHinge": "nu",
    "loss.NuInsensitive": "nu",
    "loss.OneClass": "nu",
    "loss.Pinball": "tau",
    "loss.Poisson": "",
    "loss.SmoothedHinge": "gamma",
    "loss.Squared": "",
    "loss.SquaredEpsilonInsensitive": "epsilon",
    "loss.SquaredHinge": "",
    "loss.Sum": "terms constant",
    "penalty.CvxpyPenalty": "function",
    "penalty.ElasticNet": "l1_ratio",
    "penalty.L1": "",
    "penalty.Norm": "",
    "penalty.NormBall": "radius",
    "penalty.Power": "p",
    "penalty.SquaredNorm": "",
    "penalty.Sum": "terms constant",
}
_STATES = {
    "estimators.KernelClassifier": f"{_STATE} classes_ _labels _pairs _slope",
    "estimators.KernelRegressor": f"{_STATE} _flat",
    "estimators.NoveltyDetector": _STATE,
}
#: The keys of a solution's record. The release skips the last four, and is right without them.
_RECORD = (
    "kernel loss penalty lam C fit_intercept classes offset_names covariate_count intercept "
    "offsets dual message backend time fitted_kernel support coef support_rows columns threshold "
    "self_similarity status history fingerprint certificate kkt probe term_dual bounds term_probes "
    "covariate_columns"
)


def version_of(model: dict[str, Any], parts: list[dict[str, Any]]) -> int:
    """The lowest version that holds these entries of a manifest."""
    for keys, known in _uses(model, parts):
        if known is None or not keys.keys() <= set(known.split()):
            return 2
    return 1


def _uses(model: dict[str, Any], parts: list[dict[str, Any]]) -> Iterator[tuple[Any, str | None]]:
    """Each of the manifest's objects, and the keys that version 1 allows it."""
    for part in parts:
        if "class" in part:
            yield part["fields"], _ARGUMENTS.get(part["class"])
    if "estimator" in model:
        yield model["parameters"], _ARGUMENTS.get(model["estimator"])
        yield model["state"], _STATES.get(model["estimator"])
    for record in records_in(model):
        yield record, _RECORD


def records_in(model: dict[str, Any]) -> list[dict[str, Any]]:
    """The record of each solution, unless they are packed as `pairs`."""
    nodes = model["state"]["solutions_"] if "estimator" in model else [model]
    return [node["solution"] for node in (nodes["tuple"] if isinstance(nodes, dict) else nodes)]


def written_arguments(name: str, kind: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """Without those that version 1 lacks in this class, where they have their defaults."""
    if name not in _ARGUMENTS or not (later := values.keys() - _ARGUMENTS[name].split()):
        return dict(values)
    defaults = {n: each.default for n, each in inspect.signature(kind).parameters.items()}
    alike = (n for n in later if type(values[n]) is type(defaults[n]))
    implied = {n for n in alike if values[n] == defaults[n]}
    return {n: value for n, value in values.items() if n not in implied}


def written_state(name: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """Without what version 1 lacks in this estimator, where it is None."""
    known = _STATES.get(name, "").split()
    return {n: value for n, value in values.items() if n in known or value is not None}
