"""How well predictions agree with a file's targets."""

from typing import Any

import numpy as np

from kernelopt.base.arrays import Array
from kernelopt.cli.output import note


def score(predicted: Array, y: Array, classes: Array | None) -> dict[str, Any]:
    if classes is not None:
        if unknown := sorted(set(y.tolist()) - set(classes.tolist())):
            note(
                f"the model has no class {', '.join(map(repr, unknown[:5]))}; such rows are wrong."
            )
        right = int(np.sum(predicted == y))
        return {"accuracy": right / len(y), "right": right, "rows": len(y)}
    errors, variance = predicted - y, float(np.var(y))
    square = float(np.mean(errors**2))
    r2 = 1 - square / variance if variance > 0 else np.nan
    return {"rmse": square**0.5, "mae": float(np.abs(errors).mean()), "r2": r2, "rows": len(y)}


def text(score: dict[str, Any]) -> str:
    if "accuracy" in score:
        return f"accuracy {score['accuracy']:.4%} ({score['right']}/{score['rows']})"
    if "inliers" in score:
        return (
            f"inliers {score['inliers'] / score['rows']:.4%} ({score['inliers']}/{score['rows']})"
        )
    return "RMSE {rmse:.6g}, MAE {mae:.6g}, R^2 {r2:.4f} ({rows} rows)".format(**score)
