"""List a single tree as rules (one for each leaf, numbered from 1 in depth-first order) or node by node."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from plaintree.arrays import Floats
from plaintree.explain import conditions, summary, wording
from plaintree.explain.answers import Outcome, outcomes
from plaintree.explain.conditions import Condition, Constraint, Constraints
from plaintree.explain.formulas import FormulaPart, FormulaTerm, RuleFormula, TreeFormulas, describe_term
from plaintree.explain.nested_dichotomies import join_models
from plaintree.model.layout import FRACTIONAL
from plaintree.model.model import Link, Model, average_names, typical_outputs
from plaintree.model.node import (
    CategoricalSplit,
    MissingSplit,
    Node,
    NumericSplit,
    ObliqueSplit,
    Split,
    Term,
    child_ids,
    last_rule_ids,
    read_nodes,
)
from plaintree.model.tree import Tree
from plaintree.table.schema import Feature, label_text

_LINK = (
    "With formulas, what turns their sums into the answer: `identity`, `exp`, or for classes `softmax`. Absent if an "
    "earlier release stored the version."
)
_RANGES = "With formulas: for each numeric target, the least and the greatest answer. It is held within these."


class Rule(Outcome):
    id: int
    text: str
    conditions: list[Condition] = Field(description="All must hold.")
    conclusion: str | None = Field(
        default=None, description="What follows `then` in `text`. Absent if an earlier release stored the version."
    )
    step: int | None = Field(
        default=None,
        description="If the model narrows the classes down, the step whose tree has this rule. The keys of "
        "`probabilities` then name the two sets of classes. Absent if an earlier release stored the version.",
    )
    missing: str | None = Field(default=None, description="Which missing values this rule takes, in words.")
    support: float = Field(description="The training rows that it covers.")
    share: float = Field(description="Their share of the training weight.")
    node: int = Field(description="The id of its leaf in the tree's listing.")
    formula: RuleFormula | None = Field(
        default=None,
        description="If the rule's answer is calculated. Its `prediction` and `probabilities` are then only the "
        "average of its training rows.",
    )


class RuleListing(BaseModel):
    rules: list[Rule]
    notes: list[str] = Field(
        description="What else a reader needs in order to get the served answer. If the rules have formulas, the "
        "first note is about the square brackets at the end of their `text`."
    )
    parts: list[FormulaPart] = Field(default=[], description="The terms that the rules' formulas name by a letter.")
    outputs: list[str] = Field(default=[], description="The classes or targets, in the order of formulas' numbers.")
    link: Link | None = Field(default=None, description=_LINK)
    ranges: list[list[float]] | None = Field(default=None, description=_RANGES)

    def __str__(self) -> str:
        return summary.format_rules(self.model_dump())

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        printer.text(str(self))


def list_rules(model: Model) -> RuleListing:
    return _rules_of_joins(model) if len(model.joins) > 1 else _rules_of_tree(model)


def _rules_of_joins(model: Model) -> RuleListing:
    """Nested dichotomies have a two-class tree for each step. Their rules are numbered straight through."""
    rules: list[Rule] = []
    notes = ["One rule applies at each step. A class's probability is the product of those of the steps that hold it."]
    for step, join in enumerate(join_models(model), 1):
        listing, (first, second) = _rules_of_tree(join, len(rules) + 1), join.schema.target.classes[0]
        opening = f"Step {step}, {first} against {second}. "
        rules += [rule.model_copy(update={"text": opening + rule.text, "step": step}) for rule in listing.rules]
        notes += listing.notes[1:]
    return RuleListing(rules=rules, notes=list(dict.fromkeys(notes)))


def _rules_of_tree(model: Model, first_id: int = 1) -> RuleListing:
    tree, features = model.only_tree, model.schema.features
    nodes, first_ids, outputs = read_nodes(tree), tree.rule_ids + first_id - 1, typical_outputs(model)
    formulas = TreeFormulas(model, nodes, first_ids, last_rule_ids(tree, first_ids)) if tree.has_formulas else None
    ids = first_ids.tolist()
    results, scales = outcomes(model, outputs), np.ptp(outputs[tree.is_leaf], axis=0)
    describe = cache(partial(conditions.describe, features))
    rules = []
    for leaf, constraints in _paths(features, tree, nodes):
        described = [describe(constraint) for constraint in constraints]
        clauses = " and ".join(condition.text for condition in described)
        premise = f"If {clauses}, then" if described else "For every row,"
        conclusion = formulas.conclusion(leaf) if formulas else _outcome_text(model, results[leaf], scales)
        average = f", {formulas.average_text(outputs[leaf], scales)}" if formulas else ""
        rules.append(
            Rule(
                id=ids[leaf],
                text=f"{premise} {conclusion} [{wording.rows_text(nodes[leaf].rows)}{average}]",
                conclusion=conclusion,
                conditions=described,
                missing=_missing_text(features, constraints),
                support=nodes[leaf].rows,
                share=nodes[leaf].weight / (nodes[0].weight or 1),
                node=leaf,
                formula=formulas.formula(leaf) if formulas else None,
                **results[leaf],
            )
        )
    notes = shared_notes(model, first_id)
    if not formulas:
        opening = "Exactly one rule applies to a complete row. Its rows and outcome are those of the training table."
        return RuleListing(rules=rules, notes=[opening, *notes])
    notes[:0] = ["The figures in square brackets at the end of a rule describe its training rows.", *formulas.notes()]
    return RuleListing(rules=rules, notes=notes, parts=list(formulas.parts()), outputs=formulas.outputs, **_link(model))


def _link(model: Model) -> dict[str, Any]:
    ranges = None if model.bounds is None else model.bounds.tolist()
    return {"link": model.link, "ranges": ranges} if model.has_formulas else {}


def _paths(features: Sequence[Feature], tree: Tree, nodes: Sequence[Node]) -> Iterator[tuple[int, list[Constraint]]]:
    """Each leaf in depth-first order, with the merged constraints on the way to it."""
    pending: list[tuple[int, Constraints]] = [(0, {})]
    while pending:
        index, constraints = pending.pop()
        if not nodes[index].children:
            yield index, conditions.without_repeats(features, constraints)
        for branch, child in reversed(list(enumerate(child_ids(tree, index)))):
            constraint = conditions.reaching(features, nodes[index], branch)
            pending.append((child, conditions.narrowed(constraints, constraint)))


def _outcome_text(model: Model, outcome: dict[str, Any], scales: Floats) -> str:
    target = model.schema.target
    predictions, probabilities = outcome["prediction"], outcome.get("probabilities", {})
    if len(target.names) == 1:
        predictions, probabilities = {target.names[0]: predictions}, {target.names[0]: probabilities}
    clauses = []
    for (name, prediction), scale in zip(predictions.items(), scales, strict=False):
        if target.kind == "numbers":
            amount = wording.approximate(prediction, scale)
            clauses.append(f"{name} is about {wording.with_unit(amount, model.schema.target_unit)}")
        else:
            label = label_text(prediction)
            clauses.append(f"{name} is {wording.quoted(label)} ({wording.percent(probabilities[name][label])})")
    return ", ".join(clauses)


def _deciding_names(features: Sequence[Feature], constraint: Constraint) -> list[str]:
    """The features without which the condition cannot decide."""
    if isinstance(constraint.subject, int):
        return [wording.plain_name(features[constraint.subject])]
    return [wording.plain_name(features[term.feature]) for term in constraint.subject if np.isnan(term.missing)]


def _missing_text(features: Sequence[Feature], constraints: Sequence[Constraint]) -> str | None:
    openings = {
        "holds": "Its conditions also hold for a missing",
        "surrogates": "Surrogates (see the notes) decide for a missing",
        "shared": "It takes a share of a row with a missing",
    }
    sentences = []
    for policy, opening in openings.items():
        subjects = [
            name + conditions.codes_remark(features, constraint)
            for constraint in constraints
            if constraint.if_missing == policy and not constraint.only_missing
            for name in _deciding_names(features, constraint)
        ]
        if subjects:
            sentences.append(f"{opening} {' or '.join(dict.fromkeys(subjects))}.")
    imputations = {
        f"{features[term.feature].name} as {wording.exact(term.missing)}": None
        for constraint in constraints
        if not isinstance(constraint.subject, int)
        for term in constraint.subject
        if not term.labels and not np.isnan(term.missing)
    }
    if imputations:
        sentences.append(f"Its sums count a missing {', '.join(imputations)}.")
    return " ".join(sentences) or None


def shared_notes(model: Model, first_id: int = 1) -> list[str]:
    """What a reader of the rules, or of the page, needs besides in order to get the served answer."""
    features, notes = model.schema.features, []
    nodes, ids = read_nodes(model.only_tree), (model.only_tree.rule_ids + first_id - 1).tolist()
    if level := (target := model.schema.target).level:
        notes.append(
            f"The answer is the {target.statistic}, not the average: {target.names[0]} is at or below it "
            f"for {wording.so_many_in(level)} such rows."
        )
    if any(features[index].levels and not features[index].holds_codes for index in model.used_features):
        notes.append("A label that training never saw counts as missing.")
    if any(features[index].float32 for index in model.used_features):
        notes.append("A number is rounded to a 32-bit float, about 7 digits, before it is compared.")
    tested = (features[part.feature] for node in nodes for test in node.tests for part in _tested(test))
    notes += {
        f"In the rules, the special codes of {feature.column} ({', '.join(feature.codes)}) count as missing, except in "
        "a condition that names a code.": None
        for feature in tested
        if feature.codes and not feature.holds_codes
    }
    notes += {
        f"For {feature.name}, {' or '.join(feature.codes)} counts as missing.": None
        for feature in (features[term.feature] for node in nodes for term in node.terms)
        if feature.codes and feature.kind in ("whole", "category") and not feature.holds_codes
    }
    if any(node.missing == FRACTIONAL for node in nodes):
        notes.append("A row that lacks a value is shared among that split's branches, by their training weights.")
    if any(not node.weight for node in nodes):
        notes.append("A rule with no rows gives the answer of the rows that reached its last split.")
    notes += _oblique_notes(features, nodes)
    if model.costs is not None:
        notes.append("A rule predicts the class of least expected cost, which need not be the likeliest.")
    if model.details.get("calibrated"):
        notes.append("The probabilities were calibrated on held-out rows, so they differ from the training shares.")
    for column in model.schema.inputs(model.used_features):
        notes += [f"{column.name} is read in the time zone {column.time_zone}."] if column.type == "datetime" else []
    for column, _ in (model.schema.origins[index] for index in model.used_features):
        if span := column.between:
            notes.append(f"{column.name} is the time from {span.start.name} to {span.end.name}, in {span.unit}.")
    notes += [wording.history_text(*named) for named in model.schema.histories(model.used_features).items()]
    by_rule = sorted(range(len(nodes)), key=lambda index: ids[index])
    return notes + [_surrogate_note(features, nodes[i], ids[i]) for i in by_rule if len(nodes[i].tests) > 1]


def _oblique_notes(features: Sequence[Feature], nodes: Sequence[Node]) -> Iterator[str]:
    terms = [term for node in nodes for test in node.tests if isinstance(test, ObliqueSplit) for term in test.terms]
    if any(term.labels and term.missing == 0 for term in terms):
        yield "In a condition's sum, a statement in square brackets counts 1 if true, and 0 if false or unknown."
    for feature in dict.fromkeys(features[term.feature] for term in terms if not term.labels):
        if feature.levels:
            yield wording.positions_note(feature)


def _surrogate_note(features: Sequence[Feature], node: Node, first_rule: int) -> str:
    split, *surrogates = (conditions.phrase(features, conditions.passing(test, 0)) for test in node.tests)
    unlisted = " or a label that no branch lists" if isinstance(node.tests[0], CategoricalSplit) else ""
    when = f"its value is missing{unlisted}"
    return (
        f"At the split `{split}` (from rule {first_rule}), if {when}, the first of these that can be judged stands in: "
        f"{'; '.join(surrogates)}. If none can, the split counts as {'false' if node.missing else 'true'}."
    )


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
    link: Link | None = Field(default=None, description=_LINK)
    ranges: list[list[float]] | None = Field(default=None, description=_RANGES)


def list_nodes(model: Model) -> NodeListing:
    tree, features = model.only_tree, model.schema.features
    ids, results = tree.rule_ids.tolist(), outcomes(model, typical_outputs(model))
    listed, averages = [], set(average_names(model))
    for index, node in enumerate(read_nodes(tree)):
        branches = [conditions.reaching(features, node, branch) for branch in range(len(node.children))]
        listed.append(
            ListedNode(
                id=index,
                children=list(child_ids(tree, index)),
                features=[name for test in node.tests for name in _tested_features(features, test)],
                branches=[conditions.describe(features, constraint) for constraint in branches],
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
    return NodeListing(nodes=listed, **_link(model))


def _tested_features(features: Sequence[Feature], test: Split) -> list[str]:
    return [features[tested.feature].name for tested in _tested(test)]


def _tested(test: Split) -> Sequence[Term | NumericSplit | CategoricalSplit | MissingSplit]:
    return test.terms if isinstance(test, ObliqueSplit) else [test]
