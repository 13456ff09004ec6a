"""The compiled count of the duels between classes."""

from kernelopt.base.arrays import Array
from kernelopt.compiled import compiled


@compiled
def tally(values: Array, worst: Array, wins: Array, sums: Array) -> None:
    """Enters a row of values for each pair, positive for its second class, under both classes."""
    pair = 0
    for i in range(len(worst)):
        for j in range(i + 1, len(worst)):
            for row in range(values.shape[1]):
                value = values[pair, row]
                worst[i, row], worst[j, row] = min(worst[i, row], -value), min(worst[j, row], value)
                wins[i, row] += value < 0
                wins[j, row] += value >= 0
                sums[i, row] -= value
                sums[j, row] += value
            pair += 1
