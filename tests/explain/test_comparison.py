import pytest

from plaintree.assess.comparison import Comparison, Contender
from plaintree.explain.comparison import conclude
from plaintree.model.model import Size


def method(name, skill, verdict, trees=1):
    return Contender(
        name=name,
        algorithm=name,
        yardstick=not trees,
        metrics={"skill": {"value": skill, "low": skill - 0.05, "high": skill + 0.05}},
        differences={},
        verdict=verdict,
        size=Size(trees=trees, leaves=4 * trees, depth=2, terms=3) if trees else None,
        seconds=1,
    )


@pytest.mark.parametrize(
    ("own", "others", "conclusion"),
    [
        (
            0.01,
            [method("forest", 0.03, "better", 50)],
            "No method is measurably better than always giving the same answer. Try other columns or more rows.",
        ),
        (
            0.3,
            [method("cart", 0.1, "worse"), method("forest", 0.31, "no_clear_difference", 50)],
            "No other method is clearly better than this model, whose skill is 0.300. "
            "The best of them, forest, has 0.310.",
        ),
        (
            0.3,
            [method("linear", 0.5, "better", 0)],
            "One method is clearly better than this model, whose skill is 0.300. "
            "The best, linear, has 0.500. "
            "It is a yardstick, and cannot be served here. No single page or tree is clearly better.",
        ),
        (
            0.3,
            [method("cart", 0.4, "better"), method("forest", 0.5, "better", 50)],
            "2 methods are clearly better than this model, whose skill is 0.300. "
            "The best, forest, has 0.500. It has 50 trees, so it cannot be read as one page. "
            "At 0.400, cart also gains, and can be read: it has about 4 rules.",
        ),
        (0.3, [], None),
    ],
)
def test_the_conclusion_names_what_could_be_gained_and_at_what_price(own, others, conclusion):
    assert (
        conclude(Comparison(scheme="", rows=100, contenders=[method("auto", own, "reference"), *others])) == conclusion
    )
