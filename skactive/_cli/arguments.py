"""The argument parser of the command."""

import argparse
import codecs
import re
from pathlib import Path

from skactive import __version__
from skactive.encoders._text import DEFAULT_MODEL

# The arguments that the label store saves. The names are part of the store format.
SAVED_OPTION_NAMES = (
    "classes",
    "id",
    "columns",
    "known",
    "embeddings",
    "labeler",
    "budget",
    "error",
    "recall",
    "positive",
    "header",
    "separator",
    "encoding",
    "worksheet",
)

_DEFAULT_SHEET_ROWS = 50
# A decimal number with a point or a comma, and an optional percent sign.
_FRACTION_PATTERN = re.compile(r"(?P<number>\d*[.,]?\d+) ?(?P<percent>%?)")
# Rounding removes the floating-point error of dividing a percentage by 100.
_FRACTION_DECIMALS = 12


def create_parser() -> argparse.ArgumentParser:
    """Create the parser, with one subparser per subcommand."""
    parser = argparse.ArgumentParser(
        "skactive", description="Label the rows of a file with as few queries as possible."
    )
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(dest="command", required=True)

    def add_subcommand(name: str, summary: str) -> argparse.ArgumentParser:
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        _add_project_arguments(subparser)
        return subparser

    label_parser = add_subcommand("label", "Query labels in the terminal, or from your function.")
    _add_label_arguments(label_parser)

    ask_parser = add_subcommand("ask", "Write the most informative rows to a sheet for labeling.")
    ask_parser.add_argument(
        "-n",
        type=_parse_count,
        default=_DEFAULT_SHEET_ROWS,
        help="the number of rows (default: %(default)s)",
    )
    _add_output_argument(ask_parser)
    ask_parser.add_argument(
        "--again",
        action="store_true",
        help="write all rows of outstanding sheets instead of new rows",
    )

    tell_parser = add_subcommand("tell", "Save the labels of a returned sheet.")
    tell_parser.add_argument("sheet", type=Path, help="the sheet, with its label column filled in")
    tell_parser.add_argument(
        "--sheet-encoding",
        type=_parse_encoding,
        metavar="NAME",
        help="the encoding of the sheet (default: UTF-8)",
    )

    predict_parser = add_subcommand(
        "predict", "Write all rows and columns, with a label, its source and a confidence."
    )
    _add_output_argument(predict_parser)

    add_subcommand("report", "Print the model's accuracy, and the type of each column.")
    return parser


def _add_project_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        type=Path,
        help="a CSV, TSV, Excel, Parquet or JSON Lines file, or a .txt file with one text per line",
    )

    group = parser.add_argument_group("saved options")
    group.add_argument("--classes", nargs="+", metavar="CLASS", help="the possible labels")
    group.add_argument(
        "--id",
        metavar="COLUMN",
        help="the column that identifies each row, so that an edited row keeps its label",
    )
    group.add_argument(
        "--columns",
        nargs="+",
        metavar="COLUMN",
        help="the columns to learn from (default: all columns at the first command)",
    )
    group.add_argument(
        "--known",
        metavar="COLUMN",
        help="the column of existing labels, or none (default: one named label or decision)",
    )
    group.add_argument(
        "--embeddings",
        nargs="?",
        const=DEFAULT_MODEL,
        metavar="MODEL",
        help="encode the columns with a sentence embedding model",
    )
    group.add_argument(
        "--header",
        action=argparse.BooleanOptionalAction,
        help="whether the first row holds the column names",
    )
    group.add_argument(
        "--separator",
        choices=[",", ";", "|", "tab", "none"],
        metavar="DELIMITER",
        help="one of , ; | tab none",
    )
    group.add_argument(
        "--encoding",
        type=_parse_encoding,
        metavar="NAME",
        help="the encoding of the file (default: UTF-8)",
    )
    group.add_argument(
        "--worksheet", metavar="NAME", help="the worksheet to read, if a workbook has several"
    )


def _add_label_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--labeler",
        metavar="MODULE:FUNCTION",
        help="a function that receives a list of rows as dicts, and returns one label per row",
    )
    parser.add_argument(
        "--budget",
        type=_parse_budget,
        help="the maximum number of labels over all runs (default: 200, or no limit with a goal)",
    )
    parser.add_argument(
        "--error",
        type=_parse_fraction,
        metavar="E",
        help="continue until at most this fraction of the file's labels is wrong",
    )
    parser.add_argument(
        "--recall",
        type=_parse_fraction,
        metavar="R",
        help="continue until this fraction of the rows of one class is found",
    )
    parser.add_argument(
        "--positive",
        metavar="CLASS",
        help="the class that --recall applies to (default: the first of --classes)",
    )


def _add_output_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        required=True,
        help="a .csv, .tsv, .xlsx, .parquet or .jsonl file",
    )


def _parse_count(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"must be a positive integer; got {text!r}")
    return int(text)


def _parse_budget(text: str) -> int | str:
    return text if text == "none" else _parse_count(text)


def _parse_fraction(text: str) -> float | str:
    """Parse a number in [0, 1] or a percentage, or return "none" unchanged."""
    if text == "none":
        return text

    if match := _FRACTION_PATTERN.fullmatch(text.strip()):
        number = float(match["number"].replace(",", "."))
        fraction = round(number / 100 if match["percent"] else number, _FRACTION_DECIMALS)
        if fraction <= 1:
            return fraction
    raise argparse.ArgumentTypeError(f"must be a fraction such as 0.05 or 5%; got {text!r}")


def _parse_encoding(name: str) -> str:
    """Validate the name of a codec. UTF-8 becomes the variant that skips a byte order mark."""
    try:
        codec = codecs.lookup(name)
    except LookupError as error:
        raise argparse.ArgumentTypeError(str(error)) from error
    return "utf-8-sig" if codec.name == "utf-8" else name
