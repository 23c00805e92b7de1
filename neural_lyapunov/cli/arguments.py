"""The command's arguments and its help."""

import argparse
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

from ..errors import LyapunovError, require_count, require_number, suggestion
from .paths import PICTURES

_EXAMPLES = {
    "run": "run van_der_pol.toml mu=0.9:1.1 --save region.json --plot region.png",
    "check": "check region.json",
    "verify": "verify cubic.toml region.json --exclude-radius 0.01",
    "meta-train": "meta-train van_der_pol.toml --sigma mu=0.3 --output model.json",
    "adapt": "adapt model.json samples.csv --noise 0.01 --save region.json",
}
_EXIT_CODES = """exit codes:
  0    proved (for meta-train: the model is written)
  1    not proved
  2    bad input, or an output that cannot be written
  70   a fault in the program
  130  interrupted before there was a result; after that, Ctrl-C keeps it"""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **settings)

    def error(self, message: str) -> NoReturn:
        self.print_usage(sys.stderr)
        raise LyapunovError(message)


def parse(words: Sequence[str]) -> argparse.Namespace:
    """The options, with `parameters` and `sigma` as dicts from names to text."""
    parser, commands = _parsers()
    options, others = parser.parse_known_args(words)
    command = commands[options.command]
    # argparse takes a list of positionals only where it is unbroken, so NAME=VALUE after an option is left over.
    for word in others:
        if word.startswith("-"):
            flags = [word.strip("[]") for word in command.format_usage().split() if word.lstrip("[").startswith("--")]
            command.error(f"there is no option {word}. {suggestion(word.partition('=')[0], flags)}")
        if "measurements" in options:
            options.measurements.append(word)
        elif "parameters" not in options:
            command.error(f"{word} is one argument too many.")
    if "function" in options:  # it is the one word that is no NAME=VALUE, wherever it stands
        words = [*filter(None, [options.function]), *options.parameters, *others]
        options.function = next((word for word in words if "=" not in word), None)
        options.parameters, others = [word for word in words if word is not options.function], []
    if "parameters" in options:
        options.parameters = _assignments([*options.parameters, *others])
    if "sigma" in options:
        options.sigma = _assignments(options.sigma)
    if "plot" in options and options.plot is None and (options.plane or options.project):
        command.error("--plane and --project describe a picture, so they need --plot.")
    return options


def _assignments(words: Sequence[str]) -> dict[str, str | list[str]]:
    """Each NAME=VALUE. A value LOW:HIGH or [LOW,HIGH] becomes a list."""
    values: dict[str, str | list[str]] = {}
    for word in words:
        name, _, value = (part.strip() for part in word.partition("="))
        if not (name and value):
            raise LyapunovError(f"{word!r} is not of the form NAME=VALUE, as in mu=1.5.")
        if name in values:
            raise LyapunovError(f"{name} is given twice.")
        parts = value[1:-1].split(",") if value[0] + value[-1] == "[]" else value.split(":")
        values[name] = parts if len(parts) > 1 else parts[0]
    return values


def _checked(convert: Callable[[str], Any], check: Callable[[str, Any], Any]) -> Callable[[str], Any]:
    def read(text: str) -> Any:
        try:
            value = convert(text)
        except ValueError:
            value = text
        try:
            return check("it", value)
        except LyapunovError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return read


_POSITIVE = _checked(float, partial(require_number, above=0))
_NONNEGATIVE = _checked(float, partial(require_number, least=0))
_COUNT = _checked(int, partial(require_count, least=0))


def _parsers() -> tuple[_Parser, dict[str, _Parser]]:
    examples = "\n".join(f"  neural-lyapunov {example}" for example in _EXAMPLES.values())
    parser = _Parser(
        prog="neural-lyapunov",
        description="Train neural Lyapunov functions, and prove regions of attraction.",
        epilog=f"examples:\n{examples}\n\n{_EXIT_CODES}",
    )
    group = parser.add_subparsers(dest="command", required=True, metavar="COMMAND", title="commands")

    def add(name: str, summary: str, detail: str) -> _Parser:
        epilog = f"example:\n  neural-lyapunov {_EXAMPLES[name]}\n\n{_EXIT_CODES}"
        return group.add_parser(name, help=summary, description=f"{summary.capitalize()}.\n{detail}", epilog=epilog)

    run = add(
        "run",
        "train a function and prove its region of attraction",
        "Trajectories from the region reach the equilibrium, or a small attractor about it. The result says which.",
    )
    _add_problem(run, "a parameter's value, such as 1.5 or pi/3, or a range LOW:HIGH to prove over")
    _add_region(run)

    check = add("check", "prove a saved certificate again", "Nothing in the file is executed or believed.")
    check.add_argument("certificate", metavar="FILE", help="a certificate, as written by --save")
    _add_picture(check)

    verify = add(
        "verify",
        "prove or refute a problem's conditions on its whole domain",
        "It decides the declared inequalities for one V, and proves no region of attraction.",
    )
    _add_problem(verify, "a parameter's value, or a range LOW:HIGH to prove over", with_function=True)
    verify.add_argument(
        "--exclude-radius",
        type=_NONNEGATIVE,
        default=0.0,
        metavar="R",
        help="leave out this ball about the equilibrium, where most inequalities are tight (default: 0)",
    )

    meta = add(
        "meta-train",
        "train one model for a family of systems",
        "The parameters are drawn from Gaussians about their values. `adapt` uses the model.",
    )
    _add_problem(meta, "a parameter's value, such as 1.5 or pi/3")
    meta.add_argument("--output", required=True, metavar="MODEL.json", help="where to write the model")
    meta.add_argument(
        "--sigma",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME=VALUE",
        help="the parameters that vary, with their standard deviations (default: the file's [meta] table)",
    )

    adapt = add(
        "adapt",
        "adapt a model to measurements and prove its region",
        "The proof holds for the ranges of parameters that are fitted to the measurements.",
    )
    adapt.add_argument("model", metavar="MODEL.json", help="a model, as written by meta-train")
    summary = "logs, in columns such as t and x; or states and their rates, in columns such as x and x_dot"
    adapt.add_argument("measurements", nargs="+", metavar="FILE.csv", help=summary)
    adapt.add_argument("--steps", type=_COUNT, default=10, metavar="N", help="steps of adaptation (default: 10)")
    adapt.add_argument(
        "--noise",
        type=_NONNEGATIVE,
        metavar="SIGMA",
        help="the standard deviation of the noise in a log's states, or in the rates (default: estimated)",
    )
    _add_region(adapt)

    for command in group.choices.values():
        _add_common(command)
    return parser, group.choices


def _add_problem(parser: _Parser, parameters: str, with_function: bool = False) -> None:
    parser.add_argument("problem", metavar="PROBLEM.toml", help="the system and its domain")
    if with_function:
        summary = 'a certificate FILE.json, or a formula such as "x^2 + y^2" (default: train one)'
        parser.add_argument("function", nargs="?", metavar="V", help=summary)
    parser.add_argument("parameters", nargs="*", default=[], metavar="NAME=VALUE", help=parameters)
    parser.add_argument("--seed", type=_COUNT, default=0, metavar="N", help="one seed gives one result (default: 0)")


def _add_region(parser: _Parser) -> None:
    parser.add_argument("--save", metavar="FILE.json", help="write the certificate, which `check` proves again")
    _add_picture(parser)


def _add_picture(parser: _Parser) -> None:
    parser.add_argument("--plot", metavar="FILE.png", help=f"write the region's picture ({', '.join(PICTURES)})")
    parser.add_argument(
        "--plane",
        type=lambda text: [name.strip() for name in text.split(",")],
        metavar="X,Y",
        help="the two states that the picture shows (default: the first two)",
    )
    parser.add_argument("--project", action="store_true", help="draw a projection, not the slice at the fixed point")


def _add_common(parser: _Parser) -> None:
    parser.add_argument("--effort", type=_POSITIVE, default=1.0, metavar="X", help="scales the work (default: 1)")
    parser.add_argument("--time-limit", type=_POSITIVE, metavar="SECONDS", help="a cap on training and proving")
    parser.add_argument("--device", default="cpu", help="a torch device, such as cuda (default: cpu)")
    parser.add_argument("--json", action="store_true", help="print the result, or the error, as one JSON object")
    parser.add_argument(
        "--progress",
        action=argparse.BooleanOptionalAction,
        help="show all progress on stderr, or none (default: bars only on a terminal)",
    )
