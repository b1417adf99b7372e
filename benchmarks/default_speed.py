"""Fits with default settings on real tables, from a frame to a finished model, over LightGBM's with its defaults."""

from functools import partial
from statistics import median

import lightgbm

import plaintree
from benchmarks.common import fit_frame, in_turns, print_row, print_targets, seconds
from benchmarks.real_tables import MEDIUM, SMALL, flights, for_lightgbm, real_table

FITS_IN_A_VALIDATION = 6


def ratios(name, frame):
    peer = lightgbm.LGBMRegressor if frame["y"].dtype.is_numeric() else lightgbm.LGBMClassifier
    theirs = partial(peer(verbose=-1).fit, for_lightgbm(frame), frame["y"].to_numpy())
    works = theirs, partial(plaintree.fit, frame, target="y"), partial(fit_frame, frame, "boosting")
    for work in works:
        work()
    times, (_, page, boosting) = in_turns([partial(seconds, work, 1) for work in works], 5)
    print_row(name, len(frame), *times, page / FITS_IN_A_VALIDATION, boosting)
    return page / FITS_IN_A_VALIDATION, boosting


def main():
    seconds_of = "LightGBM, s", "`auto` with five folds, s", "`boosting`, s"
    print_row("Table", "Rows", *seconds_of, "`auto` over six LightGBM fits", "`boosting` over one", header=True)
    medium = [ratios(name, real_table(name)) for name in MEDIUM] + [ratios("nycflights13/flights", flights(20_000))]
    small = [ratios(name, real_table(name)) for name in SMALL]
    lines = []
    for at, (work, most_if_small, aim) in enumerate([("The default fit", 8, 2), ("`boosting`", 10, 1)]):
        lines += [
            (f"{work}, 4,000 to 20,000 rows: the median table", median(own[at] for own in medium), 3, 1),
            ("The slowest of them", max(own[at] for own in medium), 3, 1),
            (f"{work}, a few hundred rows: the median table", median(own[at] for own in small), most_if_small, aim),
            ("The slowest of them", max(own[at] for own in small), most_if_small, aim),
        ]
    print()
    print_targets(lines)


if __name__ == "__main__":
    main()
