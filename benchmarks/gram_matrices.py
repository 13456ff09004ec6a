"""The time to a whole Gram matrix, beside strkernels and GraKeL.

    python benchmarks/gram_matrices.py [DATA_FOLDER] [--strings 1000] [--repeats 3]

The data is that of structured_accuracy.py. Each peer gets its own input format, converted
beforehand, and strkernels uses every core. The matrices are compared, so both sides are known to
compute the same thing. Compilation is left out by a first run on a few inputs.
"""

import argparse
import importlib.util
import statistics
import time

import numpy as np
from structured_accuracy import load

from kernelopt import kernels


def string_cases(folder, count):
    """Each case is a name, our kernel, our inputs, the peer as a function, and its inputs."""
    import strkernels

    def symmetric(peer):
        return lambda X: peer(X, X)  # given one object twice, it computes one triangle

    # Its spectrum kernel knows only the four bases.
    texts = [text for text in load(folder, "splice_strings")[0] if set(text) <= set("ACGT")][:count]
    plain = {"normalizer": None}
    for name, kernel, peer, inputs in (
        (
            "substrings to length 3",
            kernels.Substrings(3),
            strkernels.SpectrumStringKernel(order=3, **plain),
            texts[: count // 4],
        ),
        *(
            (
                f"weighted degree {degree}",
                degree * (degree + 1) / 2 * kernels.WeightedDegree(degree),
                strkernels.WeightedDegreeStringKernel(degree=degree, **plain),
                texts,
            )
            for degree in (3, 20)
        ),
        (
            "subsequences to length 3",
            kernels.Subsequences(3, 0.5, shorter=True),
            strkernels.SubsequenceStringKernel(maxlen=3, ssk_lambda=0.5, **plain),
            texts[: count // 2],
        ),
    ):
        yield name, kernel, inputs, symmetric(peer), inputs


def graph_cases(folder, _):
    import grakel

    def lehman(X):
        return grakel.WeisfeilerLehman(n_iter=5).fit_transform(X)

    def paths(X):
        return grakel.ShortestPath().fit_transform(X)

    for copies in (1, 10):
        graphs = load(folder, "MUTAG")[0] * copies
        converted = list(grakel.graph_from_networkx(graphs, node_labels_tag="label"))
        for name, kernel, peer in (
            (
                "Weisfeiler-Lehman, 5 iterations",
                kernels.WeisfeilerLehman(5, node_label="label"),
                lehman,
            ),
            ("shortest path", kernels.ShortestPath(node_label="label"), paths),
        ):
            yield name, kernel, graphs, peer, converted


def measure(function, inputs, repeats):
    function(inputs[:60])
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        matrix = function(inputs)
        seconds.append(time.perf_counter() - start)
    return matrix, statistics.median(seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?")
    parser.add_argument("--strings", type=int, default=1000, help="slow cases take a part of them")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print("| Kernel | Inputs | Peer | Its time, s | kernelopt, s | Speed-up | Difference |")
    print("|---" * 7 + "|")
    for library, cases in (("strkernels", string_cases), ("grakel", graph_cases)):
        if importlib.util.find_spec(library) is None:
            print(f'{library} is not installed: pip install ".[benchmarks]"')
            continue
        for name, kernel, inputs, peer, converted in cases(options.folder, options.strings):
            ours, seconds = measure(kernel, inputs, options.repeats)
            theirs, peer_seconds = measure(peer, converted, options.repeats)
            difference = np.abs(ours - theirs).max() / ours.max()
            print(
                f"| {name} | {len(inputs):,} | {library} | {peer_seconds:.3g} | {seconds:.3g} "
                f"| {peer_seconds / seconds:.1f} | {difference:.0e} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
