"""Turning DuckDB's errors about a CSV file into ones that name the line, the column and the remedy."""

import re

from streampca.core.errors import InputError
from streampca.readers.csv.file import not_text

LONGEST_QUOTED_CELL = 40  # in characters
LONGEST_CAUSE = 200


def explain(message: str, label: str, titles: tuple[str, ...], hidden_lines: int) -> InputError:
    """Return the error to raise for DuckDB's `message`.

    `titles` are those of all the columns, and `hidden_lines` is the number of first lines that DuckDB never
    saw.
    """
    line = re.search(r"Error on Line: (\d+)", message)
    where = f"{label}: line {int(line[1]) + hidden_lines}" if line else label

    if conversion := re.search(r'column "c(\d+)"\. Could not convert string "(.*)" to', message):
        position, cell = conversion.groups()
        text = f"{where}, {describe_bad_cell(titles[int(position)], cell)}"
        if re.search(r"\d[.,]\d{3}", cell):
            text += " If its mark parts thousands, pass --decimal."
        if titles[0] == "0":  # as it is without a header
            text += " If that line is a header, pass --header."
        return InputError(text)

    if counts := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", message):
        expected, found = counts.groups()
        amount = found if int(found) < int(expected) else "more"
        return InputError(
            f"{where} has {amount} cells, but the table has {expected} columns. "
            "Correct or remove that line. If lines above the table are the cause, pass --skip-rows."
        )

    if "invalid state" in message:
        return InputError(f"{where} has a stray quote. Correct it, or save the file again.")
    if "unicode" in message.lower():
        return not_text(where)

    # The cause follows the line number, where there is one.
    message_lines = [each for each in message.splitlines() if not each.startswith("Original Line")]
    cause = message_lines[1] if line else message_lines[0]
    return InputError(f"{where} can't be read as CSV: {cause[:LONGEST_CAUSE].rstrip('.')}.")


def describe_bad_cell(title: str, cell: str) -> str:
    """Return the part of a message that says that `cell` is not a number, and what to do about it."""
    return (
        f"column {title!r} holds {cell[:LONGEST_QUOTED_CELL]!r}, "
        "which is not a number. Correct it, pass it to --na if it stands for a missing value, "
        "or leave the column out with --exclude."
    )
