"""Default `boosting` without validation, from a frame to a finished model, over one default LightGBM fit."""

from functools import partial
from statistics import median

import lightgbm

from benchmarks.common import fit_frame, in_turns, print_row, print_targets, seconds
from benchmarks.real_tables import MEDIUM, SMALL, for_lightgbm, real_table


def ratio(name):
    frame = real_table(name)
    peer = lightgbm.LGBMRegressor if frame["y"].dtype.is_numeric() else lightgbm.LGBMClassifier
    theirs = partial(peer(verbose=-1).fit, for_lightgbm(frame), frame["y"].to_numpy())
    ours = partial(fit_frame, frame, "boosting")
    trees = len(ours().trees)
    times, (_, slower) = in_turns([partial(seconds, work, 1) for work in (theirs, ours)], 5)
    print_row(name, len(frame), trees, *times, slower)
    return slower


def main():
    print_row("Table", "Rows", "Our trees", "LightGBM, s", "Plaintree, s", "Ratio", header=True)
    medium, small = ([ratio(name) for name in tables] for tables in (MEDIUM, SMALL))
    print()
    print_targets(
        [
            ("`boosting` over LightGBM, 4,000 to 10,000 rows: the median table", median(medium), 3, 1),
            ("The slowest of them", max(medium), 3, 1),
            ("A few hundred rows: the slowest table", max(small), 10, 1),
        ]
    )


if __name__ == "__main__":
    main()
