"""Graph kernels compared by cross-validated accuracy. It needs: pip install ".[graphs]"

python examples/graphs.py           # generated small-world graphs against random ones
python examples/graphs.py FOLDER    # a data set in the TU format, such as MUTAG
"""

import argparse
from pathlib import Path

import networkx as nx
import numpy as np
from sklearn.model_selection import StratifiedKFold, cross_val_score

from kernelopt import kernels
from kernelopt.estimators import KernelClassifier

CANDIDATES = (
    kernels.WeisfeilerLehman(0, node_label="label"),  # only counts the labels
    kernels.WeisfeilerLehman(2, node_label="label"),
    kernels.ShortestPath(node_label="label"),
)


def generate(size=120):
    """Two kinds of graph with the same numbers of nodes and edges."""
    graphs = []
    for seed in range(size):
        nodes = 12 + seed // 2 % 8
        if seed % 2:
            graphs.append(nx.watts_strogatz_graph(nodes, 4, 0.15, seed=seed))
        else:
            graphs.append(nx.gnm_random_graph(nodes, 2 * nodes, seed=seed))
        nx.set_node_attributes(graphs[-1], 0, "label")
    return graphs, np.arange(size) % 2


def read(folder):
    """The graphs and classes of NAME/NAME_A.txt and the files beside it. Nodes count from 1."""
    folder = Path(folder).resolve()

    def table(part):
        return np.loadtxt(folder / f"{folder.name}_{part}.txt", int, delimiter=",").tolist()

    owners, classes = table("graph_indicator"), table("graph_labels")
    labelled = (folder / f"{folder.name}_node_labels.txt").exists()
    labels = table("node_labels") if labelled else [0] * len(owners)
    graphs = [nx.Graph() for _ in classes]
    for node, (owner, label) in enumerate(zip(owners, labels, strict=True), 1):
        graphs[owner - 1].add_node(node, label=label)
    for u, v in table("A"):
        graphs[owners[u - 1] - 1].add_edge(u, v)
    return graphs, np.array(classes)


def main():
    parser = argparse.ArgumentParser(description="Graph kernels compared by cross-validation.")
    parser.add_argument("folder", nargs="?", help="a data set in the TU format")
    folder = parser.parse_args().folder
    graphs, classes = generate() if folder is None else read(folder)
    largest = np.unique(classes, return_counts=True)[1].max() / len(classes)
    print(f"{len(graphs):,} graphs; the largest class is {largest:.1%}")
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    for kernel in CANDIDATES:
        model = KernelClassifier(kernel=kernels.Normalized(kernel), C=100)
        scores = cross_val_score(model, graphs, classes, cv=folds, error_score="raise")
        print(f"{scores.mean():6.1%}  {kernel}")


if __name__ == "__main__":
    main()
