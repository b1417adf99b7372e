"""The tree's picture says what the listings say."""

import numpy as np
import pytest

from plaintree.errors import InputError
from plaintree.explain.pictures.gallery import Gallery
from plaintree.explain.rules import list_nodes, list_rules
from tests.explain.test_page import stored
from tests.model.test_page import example
from tests.pictures.support import SVG, drawn, gallery_of, mixed_gallery, nodes, texts
from tests.support import UNPRUNED, answers, mixed_rows, records


@pytest.fixture(scope="module")
def late():
    return mixed_gallery("late", params={"max_depth": 3, "cp": 0, "surrogates": 0})


@pytest.fixture(scope="module")
def large():
    return mixed_gallery("score", params=UNPRUNED, validation={"folds": 0})


def lit(picture):
    return {node for node, group in nodes(picture).items() if "opacity" not in group.attrib}


def test_branches_carry_their_conditions_and_leaves_their_rules(late):
    groups = nodes(drawn(late))
    for node in list_nodes(late.model).nodes:
        for child, branch in zip(node.children, node.branches, strict=True):
            assert " ".join(texts(groups[child])).startswith(
                branch.text.strip("()").replace("<=", "≤").replace(">=", "≥")
            )
    for rule in list_rules(late.model).rules:
        assert {str(rule.id), rule.prediction, f"{rule.support:.0f}"} <= set(texts(groups[rule.node]))


def test_a_branch_is_as_wide_as_its_support(late):
    widths = {
        node: float(group.find(f".//{SVG}path").get("stroke-width")) for node, group in nodes(drawn(late)).items()
    }
    for node in list_nodes(late.model).nodes:
        assert widths[node.id] == pytest.approx(max(1.5, widths[0] * node.support / 400), abs=1e-3)


def test_a_row_and_its_rule_light_up_the_served_path(late):
    row = mixed_rows(1, seed=5)[0]
    (answer,) = answers(late.model, [row], explain=True)
    path = {step["node"] for step in answer["path"]} | {list_rules(late.model).rules[answer["rule"] - 1].node}
    assert lit(drawn(late, row=row)) == lit(drawn(late, rule=answer["rule"])) == path


def test_a_large_tree_folds_but_accounts_for_every_rule(large):
    for options, most in (({}, 32), ({"depth": 2}, 4)):
        tips = [group for group in nodes(drawn(large, **options)).values() if group.get("data-folded")]
        assert 0 < len(tips) <= most
    spans = [next(text for text in texts(tip) if "–" in text).split("–") for tip in tips]
    assert [int(first) for first, _ in spans] == [1, *(int(last) + 1 for _, last in spans[:-1])]
    assert int(spans[-1][1]) == large.model.size.leaves


def test_a_highlighted_path_is_unfolded_and_a_subtree_can_be_drawn(large):
    rule = list_rules(large.model).rules[200]
    assert rule.node in lit(drawn(large, depth=1, rule=rule.id))
    assert set(nodes(drawn(large, node=2, depth=1))) == {2, *list_nodes(large.model).nodes[2].children}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"depth": 60}, "over 300 leaves"),
        ({"node": 9999}, "no node 9999"),
        ({"rule": 9999}, "no rule 9999"),
        ({"row": {}}, "The model uses this field"),
        ({"x": "age"}, "no option x"),
        ({"step": 1}, "no steps"),
    ],
)
def test_what_cannot_be_drawn_is_refused(large, options, cause):
    with pytest.raises(InputError, match=cause):
        drawn(large, **options)


def test_a_single_leaf_is_a_picture_too():
    gallery = gallery_of(records(x=np.ones(30), y=np.full(30, 2.5)), "y", task="regression")
    assert {"30 rows", "2.5"} <= set(texts(drawn(gallery)))


def test_several_targets_get_a_bar_each():
    gallery = mixed_gallery(["late", "large"], params={"max_leaves": 3})
    for rule in list_rules(gallery.model).rules:
        share = f"{100 * rule.probabilities['late']['yes']:.1f}".removesuffix(".0")
        assert {"late", "large", f"{share}%"} <= set(texts(nodes(drawn(gallery))[rule.node]))


def test_a_page_models_tree_shows_each_rules_start():
    groups = nodes(drawn(Gallery(example("sum")[0])))
    assert ("−22" in texts(groups[1]), "36" in texts(groups[2])) == (True, True)


@pytest.mark.parametrize("name", ["auto", "model_tree", "default-number"])
def test_stored_formulas_are_drawn_as_a_tree(name):
    model = stored(name)
    leaves = [group for group in nodes(drawn(Gallery(model))).values() if "data-rule" in group.attrib]
    assert len(leaves) == len(list_rules(model).rules)
    assert all("formula" in texts(leaf) for leaf in leaves)


def test_a_split_shows_its_p_value():
    gallery = mixed_gallery("late", algorithm="ctree", validation={"folds": 0})
    groups = nodes(drawn(gallery))
    for node in list_nodes(gallery.model).nodes:
        p = node.statistics["p_value"] if node.children else None
        expected = [] if p is None else ["p < 0.001" if p < 0.001 else f"p = {p:.2g}"]
        assert [text for text in texts(groups[node.id]) if text.startswith("p ")] == expected


def test_a_split_with_very_many_branches_says_what_it_leaves_out():
    rows = [{"port": f"port {k}", "y": "ab"[k % 2]} for k in range(70) for _ in range(5)]
    picture = drawn(gallery_of(rows, "y", algorithm="id3", features=["port"], validation={"folds": 0}))
    assert len(nodes(picture)) == 1 + 60
    assert "10 small branches not shown" in texts(picture)


@pytest.mark.parametrize("algorithm", ["c45", "sassc", "tors"])
def test_multiway_stepwise_and_oblique_trees_carry_the_listings_rule_numbers(algorithm):
    gallery = mixed_gallery("grade", algorithm=algorithm, validation={"folds": 0})
    steps = range(1, len(gallery.model.joins) + 1) or [None]
    groups = [group for step in steps for group in nodes(drawn(gallery, depth=100, step=step)).values()]
    numbers = [int(group.get("data-rule")) for group in groups if "data-rule" in group.attrib]
    assert numbers == [rule.id for rule in list_rules(gallery.model).rules]


def test_a_branch_names_no_label_that_an_earlier_one_ruled_out():
    rows = records(plan=["basic", "plus", "premium"] * 30, y=[100.5, 10.5, 0.5] * 30)
    groups = nodes(drawn(gallery_of(rows, "y", params={"cp": 0}, task="regression"))).values()
    assert sorted(texts(group)[1] for group in groups if "data-rule" in group.attrib) == [
        "is basic",
        "is plus",
        "is premium",
    ]
