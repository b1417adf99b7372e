"""One conditional inference tree on 50,000 × 20 with default settings, beside R's party where that is installed."""

import shutil
import subprocess
from functools import partial

from benchmarks.common import as_frame, fit_frame, print_row, seconds, simulated

PARTY = """
suppressMessages(library(party))
table <- read.csv(file("stdin"))
if (is.integer(table$y)) table$y <- factor(table$y)
time <- system.time(tree <- ctree(y ~ ., table))[["elapsed"]]
cat(time, length(unique(where(tree))))
"""


def has_party():
    return (
        shutil.which("Rscript")
        and not subprocess.run(["Rscript", "-e", "library(party)"], capture_output=True).returncode
    )


def main():
    if not has_party():
        print("Skipped: this needs Rscript with the package party.")
        return
    print_row("Task", "Plaintree, s", "party, s", "Ratio", "Leaves", "party's leaves", header=True)
    for task in ("classification", "regression"):
        frame = as_frame(*simulated(50_000, 20, task))
        run = subprocess.run(
            ["Rscript", "-e", PARTY], input=frame.write_csv(), capture_output=True, text=True, check=True
        )
        theirs, leaves = run.stdout.split()
        fit = partial(fit_frame, frame, "ctree")
        ours = seconds(fit)
        print_row(task, ours, float(theirs), float(theirs) / ours, fit().size.leaves, leaves)


if __name__ == "__main__":
    main()
