"""Kernel values that many fits have in common."""

import numpy as np

from kernelopt.base.arrays import Index, take
from kernelopt.gram import Gram, GramSource, make_gram
from kernelopt.gram.psd import Evidence
from kernelopt.gram.storing import passes_of_a_solve, stored_if_cheaper
from kernelopt.kernels.base import hints
from kernelopt.modelling.problem import Problem, form_of, share_source
from kernelopt.runtime.resources import Resources, single_threaded_blas


class SharedGram:
    """One kernel on one data set: checked once, and stored if that saves work.

    Args:
        passes: The entries in all the fits' Gram matrices, as a multiple of the whole matrix.
        stored: The matrix, if it has been taken from a larger one.

    Attributes:
        whole: The matrix of all rows, with the whole budget.
        held: Bytes that it has taken from the budget.
        threadsafe: Whether several fits may use it at once.
    """

    def __init__(
        self, source: GramSource, resources: Resources, passes: float, stored: Gram | None = None
    ) -> None:
        self.source, self.resources = source, resources
        self._evidence = source.earlier_evidence()
        with single_threaded_blas():
            gram = stored or source.gram(resources)
            self.whole = stored_if_cheaper(gram, max(passes, passes_of_a_solve(gram)))
        self.held = self.whole.held
        self.threadsafe = self.whole.stored or hints(source.fitted).threadsafe

    def serves(self, problem: Problem) -> bool:
        """Whether it is the problem's matrix, as it is not if constraints name other inputs."""
        return share_source(problem, self.source)

    def evidence(self, problem: Problem, used: Index | None = None) -> Evidence:
        """What is known of the `used` rows, by default those that have weight in the problem.

        A check of more rows serves, with its own tolerance: no principal submatrix has a lower
        eigenvalue than the whole.
        """
        form = form_of(problem)
        return self.evidence_for(
            form.used_rows if used is None else used, needs_psd=form.cost.radial
        )

    def evidence_for(self, used: Index, *, needs_psd: bool) -> Evidence:
        for for_psd, mask, found in self._evidence:
            if for_psd == needs_psd and mask[used].all():
                return found
        found = self.source.evidence(self.whole, needs_psd=needs_psd, used=used)
        self._evidence.append((needs_psd, np.bincount(used, minlength=self.whole.size) > 0, found))
        return found

    def gram(self, resources: Resources, rows: Index | None = None) -> Gram:
        """The Gram matrix of these rows, or of all, for one fit and its threads."""
        source, whole = self.source, self.whole
        if rows is None:
            gram = whole.using(resources)
            gram.held = 0
            return gram
        return whole.among(rows, resources) or make_gram(
            source.fitted, take(source.encoded, rows), whole.diagonal[rows], resources
        )
