"""Every picture: what it needs, the options that it takes, and what draws it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from plaintree.errors import InputError
from plaintree.explain.dependence import partial_dependence
from plaintree.explain.narrowing import join_models
from plaintree.explain.pictures import curves, importance, planes, sizes, style
from plaintree.explain.pictures.dependence import draw_dependence
from plaintree.explain.pictures.material import Material
from plaintree.explain.pictures.options import PictureName
from plaintree.explain.pictures.reliability import draw_reliability
from plaintree.explain.pictures.svg import Picture
from plaintree.explain.pictures.tree import draw_tree
from plaintree.explain.pictures.view import TreeView
from plaintree.model.assessment import Curves, Residuals
from plaintree.table.encode import Encoder
from plaintree.table.features import label_text


def _tree(
    material: Material,
    depth: int | None = None,
    node: int = 0,
    rule: int | None = None,
    row: dict[str, Any] | None = None,
    step: int | None = None,
) -> Picture:
    model = material.model
    if (step or 0) > len(model.joins):
        raise InputError.about(
            "step", f"The model has {len(model.joins) or 'no'} steps. Leave `step` out, or lower it."
        )
    if model.joins:
        *earlier, own = join_models(model)[: step or 1]
        view = TreeView(own, first_rule=1 + sum(int(of.only_tree.is_leaf.sum()) for of in earlier))
    else:
        target = model.schema.target
        shows_rows = material.load_rows and target.kind == "numbers" and target.n_outputs == 1
        view = TreeView(model, material.rows if shows_rows else None)
    path = set(view.lineage(view.leaf_of(rule)) if rule else ())
    if row is not None:
        encoded = Encoder(model.schema, model.used_features).records([row])
        if encoded.faults:
            raise InputError.in_rows(encoded.faults)
        path |= view.path_of(encoded.x[0])
    return draw_tree(view, node, depth, path)


def _regions(material: Material, x: str | None = None, y: str | None = None, target: str | None = None) -> Picture:
    across = material.feature("x", x, besides=None if y is None else material.feature("y", y))
    return planes.draw_regions(
        material.model, material.rows, [across, material.feature("y", y, across)], material.output(target)
    )


def _split(material: Material, node: int | None = None, target: str | None = None) -> Picture:
    view = TreeView(material.model, material.rows)
    return planes.draw_split(view, material.oblique_nodes[0] if node is None else node, material.output(target))


def _dependence(material: Material, x: str | None = None, target: str | None = None) -> Picture:
    model, rows, output = material.model, material.rows, material.output(target)
    feature, kind = model.schema.features[material.feature("x", x)], model.schema.target.kind
    dependence = partial_dependence(model, feature.name, rows.x, rows.weights)
    colours = {output: style.BLUE if kind == "numbers" else style.ORANGE}
    if kind == "classes":
        palette, commonest = style.class_colours(model), np.argsort(-rows.outputs().sum(axis=0), kind="stable")
        shown = sorted(commonest[: len(style.PALETTE)].tolist()) if len(palette) != 2 else [style.watched_class(model)]
        colours = {k: palette[k] for k in shown}
    return draw_dependence(feature, dependence, colours, are_chances=kind != "numbers")


def _curves(
    draw: Callable[[Sequence[Curves], Sequence[str]], Picture], material: Material, target: str | None = None
) -> Picture:
    shown = material.performance(target).curves[: len(style.PALETTE)]
    labels = map(label_text, material.model.schema.target.classes[0])
    colours = dict(zip(labels, style.class_colours(material.model), strict=True))
    return draw(shown, [colours.get(of.label, style.ORANGE) for of in shown])


def _residuals(draw: Callable[[str, Residuals], Picture], material: Material, target: str | None = None) -> Picture:
    name = material.model.schema.target.names[material.output(target)]
    if not (residuals := material.performance(target).residuals):
        raise InputError.about("target", f"No errors were measured for {name}. Choose another target.")
    return draw(name, residuals)


def _skill(material: Material) -> Picture:
    assert material.report.skill_by_size
    return sizes.draw_skill(material.report.skill_by_size)


@dataclass(frozen=True)
class Need:
    what: str
    is_met: Callable[[Material], object]


@dataclass(frozen=True)
class Kind:
    summary: str
    draw: Callable[..., Picture]
    options: str
    needs: tuple[Need, ...]


_ROWS = Need("the training rows, which an imported model or one whose table was deleted lacks", lambda of: of.load_rows)
_CURVES = Need(
    "classes, and a fit with validation", lambda of: of.model.schema.target.classes and of.performance().curves
)
_RESIDUALS = Need("a numeric target, and a fit with validation", lambda of: of.performance().residuals)
_A_FEATURE = Need("a model that uses a feature", lambda of: of.model.used_features)
KINDS = {
    PictureName.TREE: Kind(
        "The tree, with its conditions and what each leaf predicts.",
        _tree,
        "depth node rule row step",
        (
            Need(
                "a single tree, and this model combines several", lambda of: len(of.model.trees) == 1 or of.model.joins
            ),
        ),
    ),
    PictureName.REGIONS: Kind(
        "The model's answer over two features, with the training rows.",
        _regions,
        "x y target",
        (_ROWS, Need("two features", lambda of: len(of.ranked_features) > 1)),
    ),
    PictureName.SPLIT: Kind(
        "An oblique split in its plane, with the training rows that reach it.",
        _split,
        "node target",
        (Need("a tree that splits on a combination of two features", lambda of: of.oblique_nodes), _ROWS),
    ),
    PictureName.IMPORTANCE: Kind(
        "How much each feature does for the model.",
        lambda of: importance.draw_importance(of.model),
        "",
        (_A_FEATURE,),
    ),
    PictureName.DEPENDENCE: Kind(
        "The model's mean answer as one feature is varied.", _dependence, "x target", (_ROWS, _A_FEATURE)
    ),
    PictureName.PRUNING: Kind(
        "Error against the number of leaves, and the size that was chosen.",
        lambda of: sizes.draw_pruning(of.report.pruning),
        "",
        (Need("a tree that was pruned by cost and complexity", lambda of: len(of.report.pruning or ()) > 1),),
    ),
    PictureName.SKILL: Kind(
        "Skill against the model's length, beside a forest's.",
        _skill,
        "",
        (Need("a model whose length was chosen by validation", lambda of: of.report.skill_by_size),),
    ),
    PictureName.ROC: Kind("Cases found against false alarms.", partial(_curves, curves.draw_roc), "target", (_CURVES,)),
    PictureName.PRECISION_RECALL: Kind(
        "How many flags are right, against cases found.",
        partial(_curves, curves.draw_precision_recall),
        "target",
        (_CURVES,),
    ),
    PictureName.CALIBRATION: Kind(
        "Predicted probabilities against observed shares.",
        partial(_curves, curves.draw_calibration),
        "target",
        (_CURVES,),
    ),
    PictureName.PREDICTIONS: Kind(
        "Predicted against actual values.", partial(_residuals, curves.draw_predictions), "target", (_RESIDUALS,)
    ),
    PictureName.RESIDUALS: Kind(
        "How the errors are distributed.", partial(_residuals, curves.draw_residuals), "target", (_RESIDUALS,)
    ),
    PictureName.RELIABILITY: Kind(
        "The reliability square, with its cloud of refits.",
        lambda of: draw_reliability(of.reliability),
        "",
        (Need("a finished analysis of the kind `reliability`", lambda of: of.reliability),),
    ),
}
