"""Write the README's results from the tables of docs/benchmarks.md."""

import re
from pathlib import Path

from midge.gap8.chip import CLUSTER_HZ

ROOT = Path(__file__).parents[1]
RESULTS_PATTERN = re.compile(r"(<!-- readme.results -->\n)(\|.*\n)*")


def read_table(page, name):
    """Return the rows of the table `name` in the text `page`, as dicts by column."""
    text = re.search(rf"<!-- {name} -->\n((\|.*\n)*)", page)[1]
    header, _, *rows = ([cell.strip() for cell in x.split("|")[1:-1]] for x in text.splitlines())
    return [dict(zip(header, row, strict=True)) for row in rows]


def find_row(page, name, *first_cells):
    """Return the row of the table `name` whose first cells start with `first_cells`."""
    return next(
        row for row in read_table(page, name) if all(map(str.startswith, row.values(), first_cells))
    )


def format_results(page):
    """Return the README's table for the text `page`."""
    *ratios, mean_ratio = (row["Ratio"] for row in read_table(page, "mobilenets.speeds"))
    hand, yolf = (find_row(page, "hands.models", name) for name in ("`hand`", "`yolf`"))
    flow = find_row(page, "flow.models", "`flow`, int8")
    follow, follow_paper = (
        find_row(page, "follow.crossed", *cells, "no")["RMS error, m"].split()[0]
        for cells in (("`midge`", "`hand`", "`onboard`"), ("`paper`", "`yolf`", "`paper`"))
    )
    avoid, avoid_paper = (
        f"{row['Collisions']} of {row['Flights']}, at {row['Speed, m/s']} m/s"
        for row in read_table(page, "avoid.presets")
    )
    rows = [
        ("Result", "midge", "Baseline"),
        ("---",) * 3,
        (
            f"Frame rate on {len(ratios)} MobileNets, relative (emulated)",
            f"{mean_ratio} (geometric mean; {min(ratios, key=float)} to {max(ratios, key=float)})",
            "1: GreenWaves' AutoTiler (published)",
        ),
        (
            "Palm detector, cycles a frame (emulated)",
            f"{hand['M cycles']} M",
            "15.0 M: the hand thesis (published)",
        ),
        (
            "Palms found in three public test sets, %",
            hand["Hit rate"],
            f"{yolf['Hit rate']}: the hand thesis's network, retrained",
        ),
        (
            "Flow network, time a frame (emulated)",
            f"{1e9 * float(flow['M cycles']) / CLUSTER_HZ:.0f} ms",
            "180 ms with the capture: NanoFlowNet (published)",
        ),
        (
            "Flow error, relative; weak on large motion",
            flow["Relative"],
            "1: NanoFlowNet's weights",
        ),
        ("Following, RMS error (simulated)", f"{follow} m", f"{follow_paper} m: `--preset paper`"),
        ("Avoiding, flights that collide (simulated)", avoid, f"{avoid_paper}: `--preset paper`"),
    ]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def update_readme(readme, page):
    """Return the text `readme` with the results of the text `page`."""
    return RESULTS_PATTERN.sub(lambda match: match[1] + format_results(page), readme)


if __name__ == "__main__":
    path = ROOT / "README.md"
    path.write_text(update_readme(path.read_text(), (ROOT / "docs/benchmarks.md").read_text()))
