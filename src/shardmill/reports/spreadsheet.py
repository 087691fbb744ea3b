"""Keep text as text in a CSV file that a spreadsheet opens."""

import re


def inert(cell: str) -> str:
    """A leading apostrophe stops a spreadsheet from running the cell as a formula. A plain number needs none."""
    risky = cell.lstrip(" ")[:1] in tuple("=+-@\t\r\n") and not re.fullmatch(r"[-+]?\d+(\.\d+)?([eE][-+]?\d+)?", cell)
    return f"'{cell}" if risky else cell
