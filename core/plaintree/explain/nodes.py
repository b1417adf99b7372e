"""A single tree, node by node."""

from collections.abc import Sequence

from pydantic import BaseModel, Field

from plaintree.explain import conditions
from plaintree.explain.answers import Outcome, outcomes
from plaintree.explain.conditions import Condition
from plaintree.explain.formulas import FormulaTerm, describe_term
from plaintree.explain.rules import rule_ids
from plaintree.model.model import Model, average_names, typical_outputs
from plaintree.model.node import ObliqueSplit, Split, read_nodes
from plaintree.table.features import Feature


class ListedNode(Outcome):
    id: int
    children: list[int]
    features: list[str] = Field(description="Those named in the split and its surrogates.")
    branches: list[Condition] = Field(description="The condition that leads to each child.")
    surrogates: list[Condition] = Field(description="In order, what stands in for the first branch's condition.")
    formula: list[FormulaTerm] = Field(description="Terms that are added for every row that reaches this node.")
    constant: list[float] | None = Field(
        default=None,
        description="At the leaves of a tree with formulas: what the terms on the way are added to. In such a tree a "
        "node's `prediction` and `probabilities` are the average of its training rows.",
    )
    support: float = Field(description="The training rows that reached it.")
    weight: float
    rule: int | None = Field(default=None, description="A leaf's rule.")
    statistics: dict[str, float] = Field(description="What the learner reports of this node, such as a p-value.")


class NodeListing(BaseModel):
    nodes: list[ListedNode] = Field(description="Root first, level by level; a node's id is its position.")


def list_nodes(model: Model) -> NodeListing:
    tree, features = model.only_tree, model.schema.features
    ids, results = rule_ids(tree).tolist(), outcomes(model, typical_outputs(model))
    listed, averages = [], set(average_names(model))
    for index, node in enumerate(read_nodes(tree)):
        first, branches = int(tree.nodes[index]["first_child"]), range(len(node.children))
        listed.append(
            ListedNode(
                id=index,
                children=[first + branch for branch in branches],
                features=[name for test in node.tests for name in _names(features, test)],
                branches=[conditions.describe(features, conditions.reaching(features, node, to)) for to in branches],
                surrogates=[conditions.describe(features, conditions.passing(test, 0)) for test in node.tests[1:]],
                formula=[describe_term(features, term) for term in node.terms],
                constant=node.value.tolist() if tree.has_formulas and not node.children else None,
                support=node.rows,
                weight=node.weight,
                rule=None if node.children else ids[index],
                statistics={name: value for name, value in node.statistics.items() if name not in averages},
                **results[index],
            )
        )
    return NodeListing(nodes=listed)


def _names(features: Sequence[Feature], test: Split) -> list[str]:
    return [features[of.feature].name for of in (test.terms if isinstance(test, ObliqueSplit) else [test])]
