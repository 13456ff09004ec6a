"""Cross-validated accuracy of the kernels for strings and graphs.

    python benchmarks/structured_accuracy.py [DATA_FOLDER]

The folder holds splice_strings.npz, sms_spam_text.npz (each with X and y) and MUTAG/ in the TU
format. Without it the examples' generated data stands in. Every kernel is normalised, the loss is
the hinge with C = 10, and nothing is tuned.
"""

import argparse
import runpy
from pathlib import Path

import numpy as np
from sklearn.model_selection import StratifiedKFold, cross_validate

from kernelopt import kernels
from kernelopt.estimators import KernelClassifier

CANDIDATES = {
    "splice_strings": (kernels.WeightedDegree(6),),
    "sms_spam_text": (kernels.Words(), kernels.Spectrum(3)),
    "MUTAG": (
        kernels.WeisfeilerLehman(3, node_label="label"),
        kernels.ShortestPath(node_label="label"),
    ),
}


def load(folder, name):
    """The inputs and labels, by the examples' readers or generators."""
    script, file = ("graphs", name) if name == "MUTAG" else ("strings", f"{name}.npz")
    example = runpy.run_path(Path(__file__).parents[1] / "examples" / f"{script}.py")
    return example["generate"]() if folder is None else example["read"](Path(folder) / file)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?")
    folder = parser.parse_args().folder
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    print(
        "| Data | Class | Kernel | Larger class | Accuracy | Certified |",
        "|---" * 6 + "|",
        sep="\n",
    )
    for name, candidates in CANDIDATES.items():
        inputs, labels = load(folder, name)
        classes = np.unique(labels)
        for label in classes if len(classes) > 2 else classes[1:]:
            y = labels == label
            for kernel in candidates:
                model = KernelClassifier(kernel=kernels.Normalized(kernel), C=10)
                result = cross_validate(
                    model, inputs, y, cv=folds, return_estimator=True, error_score="raise"
                )
                certified = sum(fit.certificate_.certified for fit in result["estimator"])
                scores = result["test_score"]
                print(
                    f"| {name if folder else 'generated'} | {label} | `{kernel}` "
                    f"| {max(y.mean(), 1 - y.mean()):.1%} "
                    f"| {scores.mean():.1%} ± {100 * scores.std():.1f} | {certified} of 5 |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
