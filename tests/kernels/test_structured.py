"""Kernels on strings, graphs, trees and sets against their definitions, by brute force."""

import itertools
import math
from collections import Counter

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg

from kernelopt import kernels
from kernelopt.base.errors import InputError, TooLargeError

RANDOM = np.random.default_rng(0)
STRINGS = ["", "a", "aaaa", "abab", "b\0a", "\0", "é字😀é字", "e\u0301\ud800", "ab ab"] + [
    "".join(RANDOM.choice(list("abc"), size)) for size in RANDOM.integers(1, 9, 14)
]


def gram(features, X, Z):
    left, right = ([features(x) for x in side] for side in (X, Z))
    return np.array([[sum(v * z.get(s, 0) for s, v in x.items()) for z in right] for x in left])


def assert_definition(kernel, features, X):
    """On all the inputs, and between new ones and a few that the kernel was fitted to."""
    expected = gram(features, X, X)
    assert expected.any()
    assert_allclose(kernel(X), expected, rtol=1e-12)
    assert_allclose(kernel(X[4:], X[:4]), expected[4:, :4], rtol=1e-12)
    assert_allclose(kernel.diag(X), expected.diagonal(), rtol=1e-12)
    lengths = np.sqrt(np.where(expected.diagonal() > 0, expected.diagonal(), 1))
    cosines = expected / np.outer(lengths, lengths)
    assert_allclose(kernels.Normalized(kernel)(X[4:], X[:4]), cosines[4:, :4], rtol=1e-12)


def substrings(weight):
    def features(x):
        counts = Counter(x[i:j] for i, j in itertools.combinations(range(len(x) + 1), 2))
        return {s: count * math.sqrt(weight(s)) for s, count in counts.items()}

    return features


def neighbours(k, mismatches, alphabet):
    def features(x):
        windows = [x[i : i + k] for i in range(len(x) - k + 1)]
        return {
            word: sum(sum(map(str.__ne__, word, window)) <= mismatches for window in windows)
            for word in itertools.product(alphabet, repeat=k)
        }

    return features


def subsequences(lengths, decay):
    def features(x):
        found = Counter()
        for length in lengths:
            for places in itertools.combinations(range(len(x)), length):
                found[tuple(x[i] for i in places)] += decay ** (places[-1] - places[0] + 1)
        return found

    return features


def positional(x, d=3):
    spans = ((i, n) for n in range(1, d + 1) for i in range(len(x) - n + 1))
    return {(i, x[i : i + n]): math.sqrt(2 * (d - n + 1) / (d * (d + 1))) for i, n in spans}


def vowels(s):
    return s.count("a") + 0.5 * (len(s) == 2)


@pytest.mark.parametrize(
    ("kernel", "features"),
    [
        (kernels.Spectrum(1), Counter),
        (kernels.Spectrum(3), substrings(lambda s: len(s) == 3)),
        (kernels.Substrings(3, 0.6), substrings(lambda s: 0.6 ** len(s) * (len(s) <= 3))),
        (kernels.Substrings(10**9), substrings(lambda s: 1)),
        (kernels.Matching(vowels), substrings(vowels)),
        (kernels.Matching(str.isalpha, 2), substrings(lambda s: s.isalpha() and len(s) <= 2)),
        (kernels.Mismatch(3, 1, alphabet="abcd"), neighbours(3, 1, "abcd")),
        (kernels.Mismatch(4, 2, alphabet="ba字a"), neighbours(4, 2, "ab字")),
        (kernels.Mismatch(2, 0, alphabet="ab"), neighbours(2, 0, "ab")),
        (kernels.Subsequences(1, 0.7), subsequences([1], 0.7)),
        (kernels.Subsequences(3, 0.7), subsequences([3], 0.7)),
        (kernels.Subsequences(4, 1, shorter=True), subsequences([1, 2, 3, 4], 1)),
        (kernels.WeightedDegree(3), positional),
    ],
    ids=lambda value: repr(value) if isinstance(value, kernels.Kernel) else "",
)
def test_string_kernels_equal_their_definitions(kernel, features):
    assert_definition(kernel, features, STRINGS)
    assert_array_equal(kernel(["", ""]), np.zeros((2, 2)))
    assert kernel([], STRINGS).shape == (0, len(STRINGS))


def test_mismatch_takes_its_alphabet_from_the_training_strings():
    expected = gram(neighbours(2, 1, "abc"), ["axb", "cc"], ["ab", "bca"])
    assert_array_equal(kernels.Mismatch(2)(["axb", "cc"], ["ab", "bca"]), expected)


def test_words_keep_their_marks_and_drop_punctuation():
    texts = ["The cat, the HAT!", "the hat", "हिन्दी भाषा", "हिन्दी।", ""]
    assert_array_equal(kernels.Words()(texts)[:, [1, 3]], [[3, 0], [2, 0], [0, 1], [0, 1], [0, 0]])
    assert kernels.Words(case_sensitive=True)(texts)[0, 1] == 1


def test_many_strings_take_the_tiled_and_dense_paths_to_the_same_answer():
    texts = ["".join(RANDOM.choice(list("abcdefgh"), 6)) for _ in range(1100)]
    matrix = kernels.Substrings(3)(texts)
    expected = gram(substrings(lambda s: len(s) <= 3), texts[::50], texts)
    assert_array_equal(matrix[::50], expected)
    assert_array_equal(matrix, matrix.T)


def test_strings_come_from_arrays_and_single_columns():
    expected = kernels.Spectrum(1)(["ab", "b"])
    assert_array_equal(kernels.Spectrum(1)(np.array(["ab", "b"])), expected)
    assert_array_equal(kernels.Spectrum(1)(np.array([["ab"], ["b"]])), expected)


def labelled(graph):
    for *_, data in (*graph.nodes(data=True), *graph.edges(data=True)):
        data["kind"] = "CN"[RANDOM.integers(2)]
    return graph


GRAPHS = [
    labelled(graph)
    for graph in [
        *(nx.gnp_random_graph(n, 0.5, seed=n) for n in range(2, 8)),
        nx.Graph(),
        nx.empty_graph(2),
        nx.grid_2d_graph(2, 3),
        nx.Graph([(0, 0), (0, "a")]),
        nx.MultiGraph([(0, 1), (0, 1), (1, 2)]),
        nx.DiGraph([(0, 1), (1, 2), (2, 0), (0, 3)]),
        nx.cycle_graph(140),
    ]
]


@pytest.mark.parametrize(("node", "edge"), [(None, None), ("kind", None), ("kind", "kind")])
def test_weisfeiler_lehman_counts_unfolded_trees(node, edge):
    def unfolded(graph, v, depth):
        if depth == 0:
            return repr(graph.nodes[v].get(node))
        arcs = graph.edges(v, data=True)
        around = sorted(f"{data.get(edge)}:{unfolded(graph, u, depth - 1)}" for _, u, data in arcs)
        return f"({unfolded(graph, v, depth - 1)}|{','.join(around)})"

    def features(graph):
        return Counter(unfolded(graph, v, depth) for v in graph for depth in range(3))

    kernel = kernels.WeisfeilerLehman(2, node_label=node, edge_label=edge)
    assert_definition(kernel, features, GRAPHS)


@pytest.mark.parametrize("label", [None, "kind"])
def test_shortest_path_counts_paths(label):
    def features(graph):
        return Counter(
            (graph.nodes[u].get(label), graph.nodes[v].get(label), hops)
            for u, reached in nx.all_pairs_shortest_path_length(graph)
            for v, hops in reached.items()
            if u != v
        )

    assert_definition(kernels.ShortestPath(node_label=label), features, GRAPHS)


def test_equal_labels_match_whatever_their_type():
    trees = [(1, "a"), (1.0, np.str_("a")), [np.int64(1), ["a"]], ("1", "a")]
    assert_array_equal(kernels.Subtree()(trees)[0], [2, 2, 2, 1])


@pytest.mark.parametrize("ordered", [True, False])
def test_subtree_counts_equal_subtrees(ordered):
    def grow(depth):
        return ("ab"[RANDOM.integers(2)], *(grow(depth - 1) for _ in range(RANDOM.integers(depth))))

    def walk(tree):
        return [tree, *(below for child in tree[1:] for below in walk(child))]

    def form(tree):
        return (tree[0], *(list if ordered else sorted)(map(form, tree[1:])))

    def features(tree):
        counts = Counter(map(form, walk(tree)))
        return {s: count * 0.7 ** (len(walk(s)) / 2) for s, count in counts.items()}

    trees = [("a", ("a",), ("b",)), ("a", ("b",), ("a",)), *(grow(4) for _ in range(15))]
    assert_definition(kernels.Subtree(0.7, ordered=ordered), features, trees)


def test_a_deep_tree_needs_no_recursion():
    tree = "leaf"
    for _ in range(3000):
        tree = ("node", tree)
    assert kernels.Subtree().diag([tree])[0] == 3001


def test_node_kernels_are_functions_of_the_laplacian():
    graph = nx.karate_club_graph()
    graph.add_node("alone")
    nodes, laplacian = list(graph), nx.laplacian_matrix(graph).toarray()
    diffusion, regularized = kernels.Diffusion(graph, 0.3), kernels.RegularizedLaplacian(graph, 2)
    unweighted = kernels.Diffusion(graph, 0.3, weight=None)
    plain = nx.laplacian_matrix(graph, weight=None).toarray()
    graph.clear()  # they keep their own copy
    assert_allclose(diffusion(nodes), linalg.expm(-0.3 * laplacian), atol=1e-13)
    assert_allclose(unweighted(nodes), linalg.expm(-0.3 * plain), atol=1e-13)
    expected = np.linalg.inv(np.eye(35) + 2 * laplacian)
    assert_allclose(regularized([3, "alone"], nodes), expected[[3, 34]], atol=1e-13)


def test_nodes_may_be_tuples_inside_a_sum():
    kernel, nodes = kernels.Diffusion(nx.grid_2d_graph(2, 2)), [(0, 0), (1, 0)]
    assert_allclose((kernel + kernels.Linear())(nodes), kernel(nodes) + np.diag([0, 1]))


@pytest.mark.parametrize("inner", [kernels.Gaussian(0.5), kernels.Linear()], ids=repr)
def test_mean_embedding_averages_pairs(inner):
    bags = [RANDOM.normal(size=(size, 2)) for size in (1, 3, 600, 2, 7)]
    expected = np.array([[inner(a, b).mean() for b in bags] for a in bags])
    assert_allclose(kernels.MeanEmbedding(inner)(bags), expected)
    assert_allclose(kernels.MeanEmbedding(inner).diag(bags), expected.diagonal())


def test_mean_embedding_takes_sets_of_strings_and_of_numbers():
    strings = kernels.MeanEmbedding(kernels.Spectrum(1))([{"aa", "b"}], [["a", "c"]])
    assert_allclose(strings, [[0.5]])
    assert_allclose(kernels.MeanEmbedding(kernels.Linear())([{1, 3}, [5]]), [[4, 10], [10, 25]])


LOOP = ["a"]
LOOP.append(LOOP)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kernels.Spectrum(2)("abc"), "in a list"),
        (lambda: kernels.Spectrum(2)(["a", None]), "row 1"),
        (lambda: kernels.Spectrum(0), "at least 1"),
        (lambda: kernels.Matching(lambda s: -1)(["a"]), "weight of 'a'"),
        (lambda: kernels.Mismatch(2, 2), "at least 3"),
        (lambda: kernels.Substrings(9, 1e300)(["aaaa"]), "overflows"),
        (lambda: kernels.WeisfeilerLehman()([np.eye(2)]), "NetworkX"),
        (lambda: kernels.WeisfeilerLehman()(GRAPHS[0]), "in a list"),
        (lambda: kernels.ShortestPath(node_label="atom")(GRAPHS), r"\['kind'\]"),
        (lambda: kernels.Subtree()([()]), "is empty"),
        (lambda: kernels.Subtree()([LOOP]), "contains itself"),
        (lambda: kernels.Subtree()([(object(),)]), "A label"),
        (lambda: kernels.Diffusion(nx.path_graph(2))([5]), "not a node"),
        (lambda: kernels.Diffusion(nx.DiGraph([(0, 1)])), "undirected"),
        (lambda: kernels.Diffusion(nx.Graph([(0, 1, {"weight": -1})])), "weight"),
        (lambda: kernels.MeanEmbedding(kernels.Linear())([[1], []]), "non-empty"),
        (lambda: kernels.MeanEmbedding(kernels.Linear())([[[1, 2]]], [[[1]]]), "columns"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_features_that_cannot_fit_are_refused_at_once():
    with pytest.raises(TooLargeError, match="shorter"):
        kernels.Mismatch(30, 12, alphabet="ACGT")(["A" * 40])
    with pytest.raises(TooLargeError, match="shorter"):
        kernels.Substrings(10**6)(["a" * 300_000])
