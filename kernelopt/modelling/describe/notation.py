"""Affine expressions in symbols, and their transposes in the dual.

A loss is l(p) = sup over v of -v p - phi(v), and a constraint e >= 0 adds -mu'e to the Lagrangian.
So each expression e enters it as -u'e, for a dual vector u. Collect S = sum u'e by unknowns: the
factor of a free number must vanish, that of a function f is an element of its space whose norm is
z, which costs h*(z), and the constant is taken from the dual's objective.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from kernelopt.base.arrays import Rows
from kernelopt.base.validation import plural
from kernelopt.kernels.rows import same_rows
from kernelopt.modelling.affine import ONE, Affine, Condition, Constraint
from kernelopt.modelling.describe.parts import norm_of
from kernelopt.modelling.describe.typeset import GAP, few, signed, text, total
from kernelopt.modelling.norms import Norms
from kernelopt.modelling.objectives import NormBound
from kernelopt.modelling.unknowns import Evaluation, Function, Variable


class Paired(NamedTuple):
    """The term `sign` * `dual`' `expression` of S. With no `dual`, the expression is a scalar."""

    expression: Affine
    dual: str
    sign: float = 1.0


class Limit(NamedTuple):
    """An affine constraint: its left side less its right, with its multipliers."""

    name: str
    relation: str
    paired: Paired


def limits_of(constraints: Mapping[str, Condition]) -> list[Limit]:
    found = []
    for place, (name, each) in enumerate(constraints.items()):
        if isinstance(each, Constraint):
            relation = "=" if each.is_equality else r"\le" if each.is_upper else r"\ge"
            sign = 1.0 if relation == r"\ge" else -1.0
            difference = each.expression if sign > 0 else -each.expression
            found.append(Limit(name, relation, Paired(difference, rf"\mu_{{{place}}}", sign)))
    return found


class Notation:
    """Names inputs X_k, matrices A_k and vectors d_k as they are first written."""

    def __init__(self, names: Mapping[Any, str], pairs: Sequence[Paired]) -> None:
        self._names = names
        self._seen: dict[str, list[Any]] = {"X": [], "A": [], "d": []}
        #: For each function, each variable and `ONE`: its leaves, and where those occur.
        self._uses: dict[Any, list[tuple[Any, Paired]]] = {}
        for paired in pairs:
            for leaf, matrix in paired.expression._terms.items():
                if matrix.count_nonzero():
                    owner = getattr(leaf, "function", leaf)
                    self._uses.setdefault(owner, []).append((leaf, paired))

    def name(self, unknown: Function | Variable) -> str:
        name = self._names[unknown]
        return name if len(name) == 1 and name.isalpha() else text(name)

    def norm(self, function: Function | Norms) -> str:
        if isinstance(function, Norms):
            return norm_of([*map(self.norm, function.functions)], function.scales, function.q)
        return rf"\|{self.name(function)}\|"

    def _symbol(self, letter: str, value: Any, same: Callable[[Any, Any], bool]) -> str:
        seen = self._seen[letter]
        found = (k for k, old in enumerate(seen) if old.shape == value.shape and same(old, value))
        if (place := next(found, len(seen))) == len(seen):
            seen.append(value)
        return f"{letter}_{{{place + 1}}}"

    def _factor(self, leaf: Any, matrix: Any) -> tuple[float, str]:
        """A number and a symbol. There is none for the identity, or for a scalar's broadcast."""
        height, width = matrix.shape
        entries = matrix.toarray()[:, 0] if width == 1 else matrix.diagonal()
        alone = width == 1 or height == width == matrix.count_nonzero()
        if alone and entries[0] and (entries == entries[0]).all():
            return float(entries[0]), ""
        sign = -1.0 if leaf is not ONE and matrix.max() <= 0 else 1.0
        letter = "d" if leaf is ONE else "A"
        return sign, self._symbol(letter, sign * matrix, lambda a, b: (a != b).nnz == 0)

    def inputs(self, evaluation: Evaluation) -> str:
        return self._symbol("X", evaluation.rows, _same_inputs)

    def _evaluated(self, leaf: Evaluation, head: str, before: str = "") -> str:
        derivative = rf"\partial_{{{leaf.column}}}{'^2' * (leaf.order == 2)} " * bool(leaf.order)
        return f"{derivative}{head}({before}{self.inputs(leaf)})"

    def terms(self, expression: Affine, *, constant: bool = True) -> list[str]:
        def write(leaf: Any) -> str:
            factor, matrix = self._factor(leaf, expression._terms[leaf])
            if isinstance(leaf, Evaluation):
                return signed(factor, f"{matrix} {self._evaluated(leaf, self.name(leaf.function))}")
            return signed(factor, matrix if leaf is ONE else f"{matrix} {self.name(leaf)}")

        leaves = [leaf for leaf in expression._leaves if expression._terms[leaf].count_nonzero()]
        last = [ONE] if constant and expression._constant.any() else []
        return [*few(leaves, write, "terms", "+ "), *map(write, last)]

    def constraints(self, constraints: Mapping[str, Condition], limits: list[Limit]) -> list[str]:
        """A line for each that is affine, or on a norm."""
        affine = {limit.name: limit for limit in limits}

        def write(name: str) -> str:
            if isinstance(bound := constraints[name], NormBound):
                return rf"{text(name)}: \quad {self.norm(bound.function)} \le {bound.radius:g}"
            expression, size = affine[name].paired.expression, affine[name].paired.expression.size
            left, right = total(self.terms(expression, constant=False)), "0"
            if expression._constant.any():
                right = total([signed(*self._factor(ONE, -expression._terms[ONE]))])
            count = text(f" ({size:,} entries)") if size != 1 else ""
            return rf"{text(name)}: \quad {left} {affine[name].relation} {right}{count}"

        names = [n for n, each in constraints.items() if n in affine or isinstance(each, NormBound)]
        return few(names, write, "constraints")

    def multipliers(self, limits: list[Limit]) -> list[str]:
        """A line for each constraint's."""

        def write(limit: Limit) -> str:
            sign = text(" free") if limit.relation == "=" else r" \ge 0"
            return limit.paired.dual + sign + text(f" (for {limit.name})")

        return few(limits, write, "multipliers")

    def _transposed(self, leaf: Any, paired: Paired, *, summed: bool = False) -> tuple[float, str]:
        """A leaf's factor in S; or, `summed`, the sum of that factor's entries."""
        matrix = paired.expression._terms[leaf]
        factor, symbol = self._factor(leaf, matrix)
        formula = rf"{symbol}^{{\top}} {paired.dual}".strip() if symbol else paired.dual
        height, width = matrix.shape
        if (height > width and not symbol) or (summed and width > 1):
            formula = rf"\sum {formula}"
        return paired.sign * factor, formula

    def pull(self, function: Function, kernel: str) -> list[str]:
        """The terms of the function's factor in S."""

        def write(use: tuple[Evaluation, Paired]) -> str:
            factor, formula = self._transposed(*use)
            formula = f"({formula})" if formula.startswith(r"\sum") else formula
            return signed(factor, self._evaluated(use[0], kernel, r"\cdot, ") + " " + formula)

        return few(self._uses.get(function, []), write, "terms", "+ ")

    def balance(self, unknown: Function | Variable) -> list[str]:
        """The terms of the factor in S of a variable, or of a function's intercept."""
        summed = isinstance(unknown, Function)
        uses = [use for use in self._uses.get(unknown, []) if not (summed and use[0].order)]
        return few(uses, lambda use: signed(*self._transposed(*use, summed=summed)), "terms", "+ ")

    def constants(self, limits: list[Limit]) -> list[str]:
        """The terms that the constant of S gives to the dual's objective."""
        moved = {id(limit.paired) for limit in limits}  # their symbols are for the right side

        def write(use: tuple[Any, Paired]) -> str:
            paired = use[1]
            if id(paired) in moved:
                return signed(
                    *self._transposed(ONE, paired._replace(expression=-paired.expression))
                )
            return signed(*self._transposed(ONE, paired._replace(sign=-paired.sign)))

        return few(self._uses.get(ONE, []), write, "terms", "+ ")

    def legend(self) -> list[str]:
        """The size of each thing that has been named."""

        def sizes(letter: str, size: Callable[[Any], str], noun: str) -> str:
            named = list(enumerate(self._seen[letter], 1))
            return GAP.join(few(named, lambda x: f"{letter}_{{{x[0]}}}: {size(x[1])}", noun))

        def count(noun: str) -> Callable[[Any], str]:
            return lambda each: text(f"{each.shape[0]:,} {plural(noun, each.shape[0])}")

        uses = (leaf for each in self._uses.values() for leaf, _ in each)
        derived = any(isinstance(leaf, Evaluation) and leaf.order for leaf in uses)
        return [
            sizes("X", count("input"), "sets of inputs"),
            sizes("A", lambda each: r" \times ".join(map(str, each.shape)), "matrices"),
            sizes("d", count("constant"), "vectors"),
            r"\partial_{j}: " + text("the derivative in column j of the inputs") if derived else "",
        ]


def _same_inputs(rows: Rows, others: Rows) -> bool:
    return rows is others or (type(rows) is type(others) and same_rows(rows, others))
