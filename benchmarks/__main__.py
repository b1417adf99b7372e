"""Run the named benchmarks, or all those of speed: `python -m benchmarks [NAME ...]`."""

import subprocess
import sys

SPEED = [
    "fit_speed",
    "default_speed",
    "ctree_speed",
    "oblique_speed",
    "predict_speed",
    "table_speed",
    "request_speed",
    "starting",
    "serving_speed",
    "isolation",
    "prediction_log",
    "auto_speed",
    "growth",
    "huge_fit",
    "history_speed",
    "imports",
    "features",
]

for name in sys.argv[1:] or SPEED:
    print(f"\n## {name}\n", flush=True)
    subprocess.run([sys.executable, "-W", "ignore::UserWarning", "-m", f"benchmarks.{name}"], check=True)
