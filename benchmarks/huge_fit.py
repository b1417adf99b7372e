"""A validated fit of 5,000,000 × 20 from a Parquet file, through the service."""

from benchmarks.common import print_row
from benchmarks.growth import CART, fresh_cost, table

ROWS = 5_000_000
FITS = {"auto": {}, "cart, depth 10": CART}


def main():
    print_row("Algorithm", "Seconds", "Added memory, MB", "× the matrix", header=True)
    for name, options in FITS.items():
        duration, megabytes = fresh_cost(table(ROWS), options)
        print_row(name, round(duration), round(megabytes), megabytes / (ROWS * 20 * 8 / 1e6))


if __name__ == "__main__":
    main()
