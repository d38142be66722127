"""The entry point of the command, which maps errors to messages and exit codes."""

import argparse
import sys
import warnings
from collections.abc import Sequence
from importlib.util import find_spec

from skactive._cli.arguments import SAVED_OPTION_NAMES, create_parser
from skactive._utils.text import escape_control_characters

# The packages of the extra "cli".
_REQUIRED_PACKAGES = ("clevercsv", "openpyxl", "pyarrow", "tqdm")
# The shell convention: 128 plus the number of SIGINT.
_INTERRUPTED_EXIT_CODE = 130


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command with ``arguments``, or with ``sys.argv`` by default."""
    args = create_parser().parse_args(arguments)

    missing_packages = " ".join(name for name in _REQUIRED_PACKAGES if find_spec(name) is None)
    if missing_packages:
        sys.exit(f"skactive: the command needs the extra cli: pip install {missing_packages}")

    try:
        with warnings.catch_warnings():
            warnings.showwarning = _print_warning
            _run_subcommand(args)
    except BrokenPipeError:
        # The reader has closed the pipe, as in ``skactive report FILE | head``.
        sys.exit(1)
    except (ValueError, OSError, ImportError, EOFError) as error:
        notes = getattr(error, "__notes__", [])
        sys.exit(_format_message(" ".join([str(error), *notes])))
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED_EXIT_CODE)


def _run_subcommand(args: argparse.Namespace) -> None:
    # These modules import optional packages, which --help must neither need nor wait for.
    from skactive._cli.ask_tell_commands import run_ask, run_tell
    from skactive._cli.label_command import run_label
    from skactive._cli.result_commands import run_predict, run_report
    from skactive._project.project import LabelingProject

    values = vars(args)
    overrides = {name: values[name] for name in SAVED_OPTION_NAMES if values.get(name) is not None}
    project = LabelingProject(args.file, overrides)

    match args.command:
        case "label":
            run_label(project)
        case "ask":
            run_ask(project, args.output, max_count=args.n, pending_only=args.again)
        case "tell":
            run_tell(project, args.sheet, args.sheet_encoding)
        case "predict":
            run_predict(project, args.output)
        case "report":
            run_report(project)


def _print_warning(message: Warning | str, *args: object, **kwargs: object) -> None:
    """Replace ``warnings.showwarning``, omitting the category and the source location."""
    print(_format_message(str(message)), file=sys.stderr)


def _format_message(message: str) -> str:
    return f"skactive: {escape_control_characters(message)}"
