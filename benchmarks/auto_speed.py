"""A fit with default settings and default validation, through the service, beside `cart` on the same table."""

from benchmarks.common import all_flights, as_frame, print_row, simulated
from benchmarks.growth import fresh_cost


def flights():
    """All 336,776 flights, to predict the delay on arrival from what is known at take-off."""
    return all_flights().drop("arr_time", "air_time").rename({"arr_delay": "y"})


def main():
    tables = {f"5,000 × 30, {task}": as_frame(*simulated(5000, 30, task)) for task in ("regression", "classification")}
    print_row("Table", "auto, s", "Added memory, MB", "cart, s", "Ratio", header=True)
    for name, frame in (tables | {"flights": flights()}).items():
        (ours, megabytes), (plain, _) = (fresh_cost(frame, {"algorithm": of}) for of in ("auto", "cart"))
        print_row(name, ours, round(megabytes), plain, ours / plain)


if __name__ == "__main__":
    main()
