"""Short ways to make tables and models."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from plaintree.explain.predictor import Predictor
from plaintree.explain.scored_file import in_file_order, score_slices
from plaintree.files.write import write_file
from plaintree.fitting import FitSpec, fit_table
from plaintree.table.table import from_records

UNPRUNED = {"cp": 0, "min_samples_split": 2, "min_samples_leaf": 1}


def records(**columns):
    """Rows from equally long columns, with NaN as a missing value."""
    lists = [cells.tolist() if isinstance(cells, np.ndarray) else cells for cells in columns.values()]
    return [
        {name: None if cell != cell else cell for name, cell in zip(columns, row, strict=True)}
        for row in zip(*lists, strict=True)
    ]


def fit_rows(rows, target="y", algorithm="cart", **fields):
    request = {"target": target, "algorithm": algorithm, "validation": {"folds": 0}} | fields
    return fit_table(from_records(rows), FitSpec.model_validate(request))


def answers(model, rows, **options):
    return Predictor(model).answer(rows, **options)


def scored_file(model, table, skip_errors=False, file_format="csv", **options):
    parts = score_slices(Predictor(model), table, skip_errors=skip_errors, **options)
    with TemporaryDirectory() as folder:
        scored = ((part.rows, in_file_order(part.columns)) for part in parts)
        write_file(path := Path(folder, "scored"), scored, model.schema, file_format)
        return path.read_bytes()


def predictions(model, rows):
    return [answer["prediction"] for answer in answers(model, rows)]


MIXED_COLUMNS = {"size": {"type": "ordinal", "levels": ["S", "M", "L", "XL"]}}


def mixed_rows(count, seed, gaps=0.1):
    """Simulated rows with every kind of feature, and a target of every kind."""
    rng = np.random.default_rng(seed)
    amount, age = rng.lognormal(3, 1, count).round(2), rng.integers(18, 80, count)
    port, size, member = rng.integers(0, 6, count), rng.integers(0, 4, count), rng.random(count) < 0.4
    score = np.log(amount) + 0.04 * age + 1.5 * (port % 2) + 0.6 * size - member + rng.normal(0, 0.4, count)
    features = {
        "amount": amount.tolist(),
        "age": age.tolist(),
        "port": [["Oslo", "Riga", "Cork", "O'Hare", "Bari, IT", "Gävle"][code] for code in port],
        "size": [MIXED_COLUMNS["size"]["levels"][code] for code in size],
        "member": member.tolist(),
    }
    return records(
        **{name: [None if rng.random() < gaps else cell for cell in cells] for name, cells in features.items()},
        score=score,
        spend=amount * (1 + member) + rng.normal(0, 3, count),
        late=np.where(score > 6.2, "yes", "no"),
        large=size + rng.normal(0, 0.3, count) > 1.5,
        grade=np.array(["low", "middle", "high"])[np.digitize(score, [5.4, 7])],
    )


MIXED_FEATURES = ["amount", "age", "port", "size", "member"]


def fit_mixed(rows, target, **fields):
    return fit_rows(rows, target, **{"features": MIXED_FEATURES, "columns": MIXED_COLUMNS} | fields)
