"""A model in plain text."""

from plaintree.explain import summary
from plaintree.model.assessment import Metrics, Scores


def test_scores_read_the_same_with_and_without_their_empty_fields():
    baseline = Scores(accuracy=0.7)
    metrics = Metrics(rows=1200, scheme="5 folds", accuracy=0.8123, brier=0.15, positive=True, baseline=baseline)
    for dumped in (metrics.model_dump(), metrics.model_dump(exclude_none=True)):
        assert summary.format_scores(dumped).splitlines() == [
            "On 1,200 held-out rows (5 folds):",
            "            model   always the average",
            "  accuracy  0.812   0.700",
            "  Brier     0.1500",
            "  The positive class is true.",
        ]
        assert summary.format_main_score(dumped) == "accuracy 0.812"
    assert summary.format_scores(None) == summary.format_scores(Metrics().model_dump())


def test_rules_come_between_their_parts_and_notes_with_controls_escaped():
    rules = [{"id": 1, "text": "If a\nb, then y = part A", "missing": "Also for a missing \x1b."}]
    listing = {"parts": [{"lines": ["Part A:", "  2 × x"]}], "rules": rules, "notes": ["A note."]}
    assert summary.format_rules(listing).splitlines() == [
        *["Part A:", "  2 × x", ""],
        *[r"1. If a\nb, then y = part A", r"   Also for a missing \x1b.", ""],
        "A note.",
    ]


def test_importance_lists_the_first_features_and_counts_the_rest():
    shares = {"年齢": 0.9, "plan\a": 0.07, "months": 0.03}
    importance = [{"feature": feature, "importance": share} for feature, share in shares.items()]
    assert summary.format_importance(importance, limit=2).splitlines()[1:] == [
        "  年齢       90.0%",
        r"  plan\x07    7.0%",
        "  and 1 more",
    ]
    assert summary.format_importance([]) == ""
