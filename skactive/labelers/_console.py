"""A labeler that prompts the user in the terminal."""

import itertools
from collections.abc import Iterator, Sequence
from enum import Enum

from skactive._data.containers import iter_rows
from skactive._targets.labels import LabelNormalizer
from skactive._typing import Label, TableLike
from skactive._utils.text import escape_control_characters
from skactive.labelers._base import Correction


class _Command(Enum):
    """An input other than a class. The value is its name in the menu."""

    SKIP = "skip"
    UNDO = "undo"
    QUIT = "quit"


_COMMANDS_BY_KEY = {"s": _Command.SKIP, "u": _Command.UNDO, "q": _Command.QUIT}


class ConsoleLabeler:
    """A labeler that prints each item and reads its label from the terminal.

    The user types the key or the name of a class, or one of these commands, and presses Enter:

    - `s` (skip) abstains.
    - `u` (undo) shows the previous item again, and replaces its label.
    - `q` (quit) raises `KeyboardInterrupt`, as Ctrl-C does. All answers so far are kept.

    Parameters
    ----------
    classes : sequence of labels
        The classes in the menu. A class that is an integer is its own key, and the others are
        numbered from 1.

    Attributes
    ----------
    classes : list of labels
        The classes. An `Oracle` uses them if it is not given `classes`.
    """

    def __init__(self, classes: Sequence[Label]) -> None:
        # Raises ValueError if the classes are invalid.
        LabelNormalizer(classes)

        self.classes = list(classes)
        self._classes_by_key = _assign_keys(self.classes)
        self._answered_items: list[object] = []

    def __call__(self, items: TableLike) -> Iterator[Label | Correction | None]:
        """Prompt for the label of each item.

        Parameters
        ----------
        items : list, array, table or series
            The items to show. A row of a table is printed with one line per column.

        Yields
        ------
        label, Correction or None
            One label per item, or None for a skipped item, and a correction after each undo.

        Raises
        ------
        KeyboardInterrupt
            If the user quits or the input ends.
        """
        for item in iter_rows(items):
            yield from self._label_item(item)

    def _label_item(self, item: object) -> Iterator[Label | Correction | None]:
        """Yield any corrections of earlier answers, and then the label of ``item``."""
        undo_depth = 0
        while True:
            _print_item(self._answered_items[-undo_depth] if undo_depth > 0 else item)
            choice = self._read_choice()
            if choice is _Command.QUIT:
                raise KeyboardInterrupt("The user quit labeling.")

            if choice is _Command.UNDO:
                if undo_depth < len(self._answered_items):
                    undo_depth += 1
                else:
                    print("Nothing to undo.")
                continue

            label = None if choice is _Command.SKIP else choice
            if undo_depth == 0:
                self._answered_items.append(item)
                yield label
                return
            yield Correction(undo_depth, label)
            undo_depth -= 1

    def _read_choice(self) -> Label | _Command:
        """Show the menu until the user enters a class or a command."""
        # Where two entries have the same text, the later one takes precedence.
        choices: dict[str, Label | _Command] = {command.value: command for command in _Command}
        choices.update({str(label).strip().casefold(): label for label in self.classes})
        choices.update(_COMMANDS_BY_KEY)
        choices.update(self._classes_by_key)

        menu = self._format_menu()
        while True:
            try:
                text = input(f"{menu} > ").strip().casefold()
            except EOFError as error:
                raise KeyboardInterrupt("The input ended.") from error
            if text in choices:
                return choices[text]
            print("Type one of the keys in brackets, then Enter.")

    def _format_menu(self) -> str:
        entries = [
            f"[{key}] {escape_control_characters(str(label))}"
            for key, label in self._classes_by_key.items()
        ]
        entries += [f"[{key}] {command.value}" for key, command in _COMMANDS_BY_KEY.items()]
        return "  ".join(entries)


def _assign_keys(classes: list[Label]) -> dict[str, Label]:
    """Map each integer class from its own digits, and the others from the unused numbers."""
    integer_keys = {str(label) for label in classes if str(label).lstrip("-").isdigit()}
    unused_keys = (key for key in map(str, itertools.count(1)) if key not in integer_keys)

    classes_by_key = {}
    for label in classes:
        key = str(label) if str(label) in integer_keys else next(unused_keys)
        classes_by_key[key] = label
    return classes_by_key


def _print_item(item: object) -> None:
    if isinstance(item, dict):
        text = "\n".join(f"{name}: {value}" for name, value in item.items())
    else:
        text = str(item)

    print()
    for line in text.replace("\r\n", "\n").split("\n"):
        print(f"  | {escape_control_characters(line)}")
