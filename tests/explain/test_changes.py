"""What is said to have changed between two models is what their pages show."""

import numpy as np
import pytest

import plaintree
from plaintree.assess.succession import HeadToHead, Succession
from plaintree.explain.changes import describe_changes


def fitted(slope, **fields):
    rng = np.random.default_rng(0)
    x, z = rng.uniform(0, 10, (2, 400)).round(2)
    y = slope * x + np.where(slope > 1, 0, z) - 8
    rows = [{"x": a, "z": b, "y": c} for a, b, c in zip(x.tolist(), z.tolist(), y.tolist(), strict=True)]
    return plaintree.fit(rows, "y", validation={"folds": 0}, **fields)


def test_a_line_that_moved_and_one_that_went_are_named_with_their_printed_amounts():
    before, after = fitted(1), fitted(3)
    changes = describe_changes(before.model, after.model)
    assert [(line.feature, line.change) for line in changes.lines] == [("x", "changed"), ("z", "dropped")]
    assert (changes.lines[0].after, changes.dropped_columns) == (after.page().lines[0].entries, ["z"])
    (sentence,) = [text for text in changes.summary if text.startswith("Where x is ")]
    value, now, then = (float(sentence.split()[place].rstrip(",")) for place in (3, 7, 11))
    for model, amount in ((before, then), (after, now)):
        (line,) = [line for line in model.page().lines if line.feature == "x"]
        on_the_page = np.interp(value, [knot.at for knot in line.knots], [knot.effect[0] for knot in line.knots])
        assert abs(on_the_page - amount) < 0.06
    assert describe_changes(after.model, after.model).summary == ["The page is the same."]


def test_ensembles_are_compared_by_importance():
    before, after = (fitted(slope, algorithm="boosting").model for slope in (1, 3))
    changes = describe_changes(before, after)
    assert (changes.lines, changes.rules) == ([], [])
    assert any(text.startswith("x has 100% of the importance, and had") for text in changes.summary)


def test_a_chance_that_is_reversed_moves_by_a_plain_number():
    model, succession = fitted(1).model, Succession(None, None, None, None)
    changes = describe_changes(model, model, succession._replace(changed_share=1.0, mean_difference=0.998))
    assert "a chance moves by 100 percentage points" in changes.summary[0]


@pytest.mark.parametrize(
    ("share", "moved", "text"),
    [(0.0, 7.3e-18, "by 0 percentage points"), (None, 3e-15, "by 0 on average"), (None, 3e-7, "by 3e-07 on average")],
)
def test_rounding_error_is_no_change(share, moved, text):
    model, skill = fitted(1).model, {"skill": {"value": 0.5}}
    noise = {"skill": {"value": 2e-16, "low": 1e-16, "high": 3e-16}}
    paired = HeadToHead(rows=60, held_out=True, certainly_new=True, before=skill, after=skill, difference=noise)
    changes = describe_changes(model, model, Succession(paired, None, share, moved))
    assert "not clearly different from the parent" in changes.summary[0]
    assert changes.new_rows.difference["skill"].high == 0
    assert text in changes.summary[1]
