"""A report's table as CSV, with its numbers as numbers, and as LaTeX."""

from typing import Any

from pipeline.files import csv_bytes
from pipeline.report.document import Table
from pipeline.report.numbers import Shown, finite

TEXT_MACROS = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater", "|": "bar"}
MATHS = {"β": r"\beta", "φ": r"\varphi", "α": r"\alpha", "≥": r"\geq", "≤": r"\leq", "→": r"\to", "×": r"\times"}
MATHS |= {"−": "-", "∞": r"\infty", "±": r"\pm"}
LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"\\text{name}{{}}" for character, name in TEXT_MACROS.items()}
    | {character: f"\\ensuremath{{{macro}}}" for character, macro in MATHS.items()}
    | {"–": "--", "\n": " ", "\r": " "}
)


def as_csv(table: Table) -> bytes:
    """A figure with an interval takes three columns. Shares are fractions."""
    columns = list(zip(*table.rows))
    has_intervals = [any(isinstance(cell, Shown) for cell in column) for column in columns]
    records = []
    for row in table.rows:
        record: dict[str, Any] = {}
        for name, cell, wide in zip(table.header, row, has_intervals):
            if not wide:
                record[name] = cell
                continue
            for end, column in (("mean", name), ("low", f"{name} low"), ("high", f"{name} high")):
                record[column] = finite(getattr(cell.interval, end)) if isinstance(cell, Shown) else None
        records.append(record)
    return csv_bytes(records)


def as_latex(table: Table) -> bytes:
    """A tabular, for the booktabs package. The caption is a comment above it."""

    def line(cells: Any) -> str:
        # The braces keep a first cell that starts with [ or * from being read as an option of the line before.
        return "{}" + " & ".join(str(cell).translate(LATEX) for cell in cells) + r" \\"

    if table.widths:
        shares = (0.75 * width / sum(table.widths) for width in table.widths)
        columns = "".join(f"p{{{share:.2f}\\linewidth}}" if share else "l" for share in shares)
    else:
        columns = "l" * table.text_columns + "r" * (len(table.header) - table.text_columns)
    lines = [f"% {table.caption.translate(LATEX)}", f"\\begin{{tabular}}{{{columns}}}", r"\toprule", line(table.header)]
    return "\n".join([*lines, r"\midrule", *map(line, table.rows), r"\bottomrule", r"\end{tabular}", ""]).encode()
