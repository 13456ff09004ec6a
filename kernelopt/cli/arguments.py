"""The options of each command, and the help."""

import argparse
import re
import sys
from collections.abc import Callable
from typing import Any

import kernelopt
from kernelopt.base.errors import InputError
from kernelopt.base.validation import byte_count, integer, number
from kernelopt.cli import syntax
from kernelopt.cli.libsvm import flags
from kernelopt.cli.readers import FORMATS
from kernelopt.cli.readers.numbers import DECIMALS
from kernelopt.kernels.scaling import METHODS
from kernelopt.kernels.tabular import STRATEGIES
from kernelopt.runtime.resources import DEFAULT_MEMORY
from kernelopt.solving import BACKEND_NAMES

_EXAMPLES = """\
examples:
  kernelopt fit train.csv --kernel gaussian:gamma=0.1 --C 10 --scale standard -o model.kopt
  kernelopt fit people.xlsx --ignore id --categorical auto --impute median --class-weight balanced
  kernelopt fit train.csv --target price --loss pinball:tau=0.9 --lam 1e-3
  kernelopt fit messages.tsv --target label --kernel "normalized:kernel=(spectrum:k=3)"
  kernelopt fit large.npz --kernel "nystroem:kernel=(gaussian:gamma=0.1),rank=1000"
  kernelopt predict model.kopt test.csv --id id --decision-values
  kernelopt verify model.kopt train.csv
  kernelopt tune train.csv --scale minmax --grid C=1,10,100 --grid kernel__gamma=0.1,1

exit status: 0 if certified, 1 if not, 2 for bad input."""
_PARTS = """\
A part is written name:key=value,key=value. Capitals below stand for values that must be given;
the others are defaults. Parts can be added and multiplied: "linear + 0.5 * gaussian:gamma=2"."""


class _Parser(argparse.ArgumentParser):
    """Lists the parts only when asked for help, since that takes a moment."""

    lists_parts = False

    def __init__(self, **options: Any) -> None:
        formatter = argparse.RawDescriptionHelpFormatter
        super().__init__(formatter_class=formatter, allow_abbrev=False, **options)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # so that -1=5 is no option

    def format_help(self) -> str:
        sections = [super().format_help().rstrip()]
        if self.lists_parts:
            titles = {"kernel": "kernels", "loss": "losses", "penalty": "penalties"}
            sections += [_PARTS, *(f"{titles[each]}:\n{syntax.listing(each)}" for each in titles)]
        return "\n\n".join([*sections, _EXAMPLES]) + "\n"

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:  # type: ignore
        self._given = sys.argv[1:] if args is None else list(args)
        return super().parse_known_args(args, namespace)

    def error(self, message: str) -> Any:
        hint = flags.hint(self._given)
        self.exit(2, f"kernelopt: error: {message}\n{hint}See `{self.prog} --help`.\n")


def _checked(check: Callable[..., Any], **limits: float) -> Callable[[str], Any]:
    def convert(text: str) -> Any:
        try:
            return check("it", syntax.parse_value(text), **limits)
        except InputError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert


def _filling(text: str) -> str | float:
    value = syntax.parse_value(text.replace("_", "-"))
    if value not in STRATEGIES and not isinstance(value, int | float):
        raise argparse.ArgumentTypeError(f"it must be {', '.join(STRATEGIES)} or a number.")
    return value if value in STRATEGIES else _checked(number)(text)


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="kernelopt", description=kernelopt.__doc__)
    parser.add_argument("--version", action="version", version=f"kernelopt {kernelopt.__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    summaries = {
        "fit": "fit a model to a data file, and print its certificate",
        "predict": "print a model's prediction for each row of a data file",
        "verify": "compute a model's certificate again from its training data",
        "tune": "choose parameters by cross-validation, and fit with the best",
    }
    for name, summary in summaries.items():
        command = commands.add_parser(name, help=summary, description=f"{summary.capitalize()}.")
        command.lists_parts = parser.lists_parts = name in ("fit", "tune")
        if not command.lists_parts:
            command.add_argument("model", metavar="MODEL", help="a saved model, or one of LIBSVM")
        command.add_argument(
            "data", metavar="DATA", help="CSV, TSV, Excel, Parquet, LIBSVM or .npz; - reads stdin"
        )
        command.add_argument("--json", action="store_true", help="print the result as JSON")
        if command.lists_parts:
            _add_model(command)
        if name == "tune":
            _add_search(command)
        if name == "predict":
            _add_predictions(command)
        if name == "verify":
            _add_training(command)
        _add_reading(command, name)
        _add_running(command, name)
    return parser


def _add_model(command: argparse.ArgumentParser) -> None:
    group = command.add_argument_group("the model")
    add = group.add_argument
    add("--kernel", default="gaussian", help="default: gaussian, with gamma from the data")
    add("--loss", help="default: hinge for classes, and otherwise squared")
    add("--penalty", default="squared-norm", help="default: squared-norm")
    weight, positive = group.add_mutually_exclusive_group(), _checked(number, above=0)
    weight.add_argument("--C", type=positive, help="LIBSVM's C; default: 1")
    weight.add_argument("--lam", type=positive, help="the penalty's weight, 1 / (2 C rows)")
    add("--scale", choices=METHODS, help="features to mean 0 and variance 1, or to [-1, 1]")
    add(
        "--categorical", metavar="COLUMN", action="append", default=[],
        help="give each of its values an indicator; repeatable; auto is every column of words",
    )  # fmt: skip
    add(
        "--impute", metavar="HOW", type=_filling,
        help=f"fill in missing numbers: {', '.join(STRATEGIES)} or a number",
    )  # fmt: skip
    add(
        "--class-weight", metavar="LABEL=W", action="append", default=[],
        help="a factor on one class's loss; repeatable; balanced makes the classes weigh the same",
    )  # fmt: skip
    add("--probabilities", action="store_true", help="calibrate them too, which takes 5 more fits")
    add("-o", "--output", metavar="MODEL", help="save the model to this file")
    add("--model-format", choices=("kernelopt", "libsvm"), help="of that file; default: kernelopt")
    add("--force", action="store_true", help="replace any file, even by an uncertified model")


def _add_search(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("the search").add_argument
    add(
        "--grid", action="append", default=[], metavar="NAME=V1,V2",
        help="values for C, lam or a parameter such as kernel__gamma; repeat it for each; "
        "default: C and the kernel's width, from the data",
    )  # fmt: skip
    add(
        "--cv", type=syntax.parse_value, default=5, metavar="FOLDS",
        help="a number of folds, or a share of the rows to hold out; default: 5",
    )  # fmt: skip
    add("--scoring", metavar="NAME", help="a scikit-learn scorer; default: accuracy or r2")
    add("--positive", metavar="LABEL", help="the class that a scorer such as f1 is about")
    add("--groups", metavar="COLUMN", help="rows with the same value in it stay in one fold")


def _add_training(command: argparse.ArgumentParser) -> None:
    title = "what a LIBSVM model was trained with; default: inferred from it"
    add = command.add_argument_group(title).add_argument
    add("--C", type=_checked(number, above=0), help="svm-train's -c")
    add("--loss", help="for its -n or -p, such as nu-hinge:nu=0.2 or epsilon-insensitive:epsilon=1")
    add("--class-weight", metavar="LABEL=W", action="append", default=[], help="its -w; repeatable")


def _add_predictions(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("the predictions").add_argument
    add("-o", "--output", metavar="CSV", help="write a CSV file instead")
    add("--id", metavar="COLUMN", help="copy this column of DATA in front of them")
    add("--decision-values", action="store_true", help="add the decision values")
    add("--probabilities", action="store_true", help="add each class's probability")


def _add_reading(command: argparse.ArgumentParser, name: str) -> None:
    add = command.add_argument_group("the data file").add_argument
    add("--target", metavar="COLUMN", help="its name, or its number from 1; default: the last")
    add("--ignore", metavar="COLUMN", action="append", default=[], help="leave out; repeatable")
    if name != "predict":
        add("--weight", metavar="COLUMN", help="each row's weight")
    add("--format", choices=FORMATS, help="default: from the contents")
    add(
        "--header", metavar="LINE", type=_checked(integer, at_least=0),
        help="the line of the column names, or 0 for none",
    )  # fmt: skip
    add("--decimal", choices=DECIMALS, help="for numbers such as 1,234")
    add("--encoding", metavar="NAME", help="such as cp1250; default: a guess")
    add("--no-quoting", action="store_true", help="quotes are part of the text")
    add("--sheet", metavar="NAME", help="of a workbook; default: the first")
    add("--first-index", type=int, choices=(0, 1), help="of a LIBSVM file's features")


def _add_running(command: argparse.ArgumentParser, name: str) -> None:
    add = command.add_argument_group("the computation").add_argument
    add("--n-jobs", type=_checked(integer, at_least=1), metavar="N", help="default: every core")
    if name == "predict":
        return
    add(
        "--tol", type=_checked(number, above=0, below=1), default=1e-6,
        help="the relative gap that counts as certified; default: 1e-6",
    )  # fmt: skip
    add(
        "--memory", type=_checked(byte_count), default=DEFAULT_MEMORY, metavar="SIZE",
        help=f"for kernel values; default: {DEFAULT_MEMORY}",
    )  # fmt: skip
    if name == "verify":
        return
    add("--backend", choices=BACKEND_NAMES, default="auto", help="default: auto")
    add(
        "--progress", action=argparse.BooleanOptionalAction,
        help="on standard error; default: for long runs on a terminal",
    )  # fmt: skip
    if name == "fit":
        add(
            "--time-limit", type=_checked(number, at_least=0), metavar="SECONDS",
            help="stop then, with the best model so far",
        )  # fmt: skip
