"""Another library's model in the one form that its reader gives, and that `convert` turns into a `Model`."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from plaintree.arrays import Flags, Floats, Ints
from plaintree.errors import InputError, Notice
from plaintree.table.schema import Label

Output = Literal["number", "logarithm", "log_odds", "class_scores", "class_shares"]
"""What the sum of the trees is."""
LIBRARIES = {"lightgbm": "LightGBM", "xgboost": "XGBoost", "sklearn": "scikit-learn"}


@dataclass
class SourceTree:
    """Arrays with an entry for each node. Node 0 is the root, and a leaf's `left` is negative."""

    left: Ints
    right: Ints
    feature: Ints
    threshold: Floats
    """A value that is at most this goes left, compared in 64 bits."""
    missing_left: Flags
    gain: Floats
    rows: Floats
    """The training rows; 0 if the file does not tell. Only the leaves' entries are read, as in the next two."""
    weight: Floats
    values: Floats
    """(nodes, width): what a leaf adds to the outputs from `first_output` on."""
    first_output: int = 0
    codes: Mapping[int, Ints] = field(default_factory=dict)
    """For each split on labels, the codes that go left. Any other goes right."""


@dataclass
class Source:
    library: str
    names: Sequence[str]
    trees: Sequence[SourceTree]
    output: Output
    start: Floats
    """What is added to the trees' sum, for each output."""
    params: Mapping[str, Any]
    classes: Sequence[Label] | None = None
    categories: Mapping[int, Sequence[Label]] = field(default_factory=dict)
    """For a column whose labels are known: these, in the order of their codes."""
    seen_codes: Mapping[int, Sequence[int]] = field(default_factory=dict)
    """For a column whose labels are not: codes that a reason should name, though no split lists them."""
    missing: float | None = None
    """A number that counts as missing in `missing_columns`, as any of a size up to `zero_within` does."""
    missing_columns: Set[int] = frozenset()
    zero_within: float = 0.0
    float32: bool = False
    warnings: Sequence[Notice] = ()


def unsupported(library: str, what: str, remedy: str = "") -> InputError:
    return InputError(f"This {LIBRARIES[library]} model cannot be imported: {what}. {remedy}".strip())


def check(condition: Any, rule: str) -> None:
    """`load` words this, and any other error that a damaged file causes, for the user."""
    if not np.all(condition):
        raise ValueError(rule)


def set_bits(words: Ints) -> Ints:
    """The members of a bitset of 32-bit words."""
    return np.unpackbits(words.astype("<u4").view(np.uint8), bitorder="little").nonzero()[0]


def float32_boundary(thresholds: Floats, strict: bool) -> Floats:
    """The greatest 64-bit numbers that, rounded to 32 bits, are at most the thresholds or, if `strict`, below them.

    So a plain comparison gives what a library does that first casts its input. For 2.5 it is 2.5000001192...
    """
    with np.errstate(over="ignore", invalid="ignore"):
        nearest = thresholds.astype(np.float32)
        is_beyond = nearest >= thresholds if strict else nearest > thresholds
        last = np.where(is_beyond, np.nextafter(nearest, np.float32(-np.inf)), nearest)
        halfway = (last.astype(np.float64) + np.nextafter(last, np.float32(np.inf))) / 2
        return np.where(halfway.astype(np.float32) > last, np.nextafter(halfway, -np.inf), halfway)
