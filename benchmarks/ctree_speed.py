"""One conditional inference tree on 50,000 × 20 with default settings, beside R's party where that is installed."""

import shutil
import subprocess
from functools import partial

from benchmarks.common import as_frame, fit_frame, in_turns, print_row, seconds, simulated

PARTY = """
suppressMessages(library(party))
table <- read.csv(file("stdin"))
if (is.integer(table$y)) table$y <- factor(table$y)
times <- replicate(3, system.time(tree <<- ctree(y ~ ., table))[["elapsed"]])
cat(min(times), length(unique(where(tree))))
"""


def has_party():
    return (
        shutil.which("Rscript")
        and not subprocess.run(["Rscript", "-e", "library(party)"], capture_output=True).returncode
    )


def time_party(frame, leaves):
    """The best of three, as for ours, and of the fit alone. Its size goes into `leaves`."""
    printed = subprocess.check_output(["Rscript", "-e", PARTY], input=frame.write_csv(), text=True)
    duration, leaves["party"] = printed.split()
    return float(duration)


def main():
    if not has_party():
        print("Skipped: this needs Rscript with the package party.")
        return
    print_row("Task", "Plaintree, s", "party, s", "Ratio", "Leaves", "party's leaves", header=True)
    for task in ("classification", "regression"):
        frame = as_frame(*simulated(50_000, 20, task))
        fit, leaves = partial(fit_frame, frame, "ctree"), {}
        leaves["ours"] = fit().size.leaves
        times, ratios = in_turns([partial(seconds, fit), partial(time_party, frame, leaves)], rounds=5)
        print_row(task, *times, ratios[1], leaves["ours"], leaves["party"])


if __name__ == "__main__":
    main()
