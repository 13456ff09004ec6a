"""Products with many principal submatrices of one stored matrix."""

from kernelopt.base.arrays import Array, Index
from kernelopt.compiled import compiled


@compiled
def multiply(matrix: Array, places: Index, ends: Index, coef: Array, out: Array) -> None:
    """For each segment of `places`: out = coef @ matrix[segment][:, segment]."""
    for index in range(len(ends) - 1):
        span = slice(ends[index], ends[index + 1])
        own, weights, total = places[span], coef[span], out[span]
        for t in range(len(own)):
            total[t] = 0.0
        for j in range(len(own)):
            if weights[j] != 0:
                line, weight = matrix[own[j]], weights[j]
                for t in range(len(own)):
                    total[t] += weight * line[own[t]]
