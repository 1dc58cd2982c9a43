"""Measure tables, print them, and with --write put them in docs/benchmarks.md.

A table is a generator: first its header, then its rows. The function `measure_NAME`
fills the table under the page's line `<!-- SCRIPT.NAME -->`. Rows with a † are from single runs,
and are kept.
"""

import argparse
import re
import sys
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"


def format_table(table):
    """Yield the Markdown lines of the generator `table`."""
    header = next(table)
    yield f"| {header} |\n|{'---|' * (header.count('|') + 1)}"
    for cells in table:
        yield f"| {' | '.join(map(str, cells))} |".replace("|  ", "| ")


def replace_table(page, name, lines):
    """Return the text `page` with `lines` as the table under the marker `name`."""
    before, marker, after = page.partition(f"<!-- {name} -->\n")
    if not marker:
        sys.exit(f"{PAGE} has no marker <!-- {name} -->")
    old_table = re.match(r"(\|.*\n)*", after)[0]
    kept_lines = [line for line in old_table.splitlines() if "†" in line]
    return before + marker + "\n".join([*lines, *kept_lines]) + "\n" + after.removeprefix(old_table)


def main(*tables, on_data=()):
    """Run the command line. The tables `on_data` take the test data's directory, or are skipped."""
    by_name = {table.__name__.removeprefix("measure_"): table for table in (*on_data, *tables)}
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("tables", nargs="*", default=list(by_name), help=", ".join(by_name))
    parser.add_argument("--write", action="store_true", help="Update docs/benchmarks.md.")
    parser.add_argument("--data", type=Path, help="A directory with hands/, flow/ and flights/.")
    options = parser.parse_args()
    for name in options.tables:
        if (table := by_name.get(name)) is None:
            parser.error(f"there is no table {name}")
        marker_name, lines = f"{Path(sys.argv[0]).stem}.{name}", []
        if table in on_data and not options.data:
            print(f"\n{marker_name} is skipped: it needs --data")
            continue
        print(f"\n{marker_name}")
        for line in format_table(table(options.data) if table in on_data else table()):
            print(line, flush=True)
            lines.append(line)
        if options.write:
            PAGE.write_text(replace_table(PAGE.read_text(), marker_name, lines))
