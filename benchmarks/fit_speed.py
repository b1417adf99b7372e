"""One exact tree on 500,000 × 20, and a forest on 50,000 × 20, without validation. A ratio is their time over ours."""

from functools import partial

from benchmarks import peers
from benchmarks.common import as_frame, fit_frame, print_row, seconds, simulated

RACES = [
    ("Tree", 500_000, "cart", peers.TREE | {"cp": 0, "surrogates": 0}, peers.sklearn_tree, peers.ydf_tree),
    ("Forest", 50_000, "forest", peers.FOREST, peers.sklearn_forest, peers.ydf_forest),
]


def main():
    print_row("Work", "Plaintree, s", "× scikit-learn", "× YDF", "× one binned LightGBM tree", header=True)
    for title, rows, algorithm, params, *rivals in RACES:
        for task in peers.TASKS:
            x, y = simulated(rows, 20, task)
            ours = seconds(partial(fit_frame, as_frame(x, y), algorithm, **params))
            ratios = [seconds(rival(task, x, y), repeats=1) / ours for rival in rivals]
            binned = seconds(peers.lightgbm_tree(task, x, y)) / ours if algorithm == "cart" else ""
            print_row(f"{title}, {task}", ours, *ratios, binned)


if __name__ == "__main__":
    main()
