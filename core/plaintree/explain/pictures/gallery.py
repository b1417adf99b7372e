"""Draw any picture of a model by name. `KINDS` lists each one with its options and requirements."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from plaintree.assess.reliability import Reliability
from plaintree.errors import InputError
from plaintree.explain.dependence import partial_dependence
from plaintree.explain.importance import importance_shares
from plaintree.explain.nested_dichotomies import join_models
from plaintree.explain.pictures import charts, feature_plots, style
from plaintree.explain.pictures.options import PictureInfo, PictureListing, PictureName, PictureOptions
from plaintree.explain.pictures.picture import Picture
from plaintree.explain.pictures.style import house_style
from plaintree.explain.pictures.tree import draw_tree
from plaintree.explain.pictures.tree_view import TreeView
from plaintree.explain.report import Report, report
from plaintree.model.assessment import Curves, Performance, Residuals
from plaintree.model.layout import OBLIQUE
from plaintree.model.model import Model
from plaintree.model.node import read_nodes
from plaintree.table.dataset import Dataset
from plaintree.table.encode import Encoder
from plaintree.table.features import label_text


class Material:
    """`load_rows` gives the training rows. It is called only for a picture that shows them."""

    def __init__(
        self, model: Model, load_rows: Callable[[], Dataset] | None = None, reliability: Reliability | None = None
    ) -> None:
        self.model, self.load_rows, self.reliability = model, load_rows, reliability

    @cached_property
    def report(self) -> Report:
        return report(self.model)

    @cached_property
    def rows(self) -> Dataset:
        assert self.load_rows
        return self.load_rows().sample()

    @cached_property
    def ranked_features(self) -> list[int]:
        shares, used = importance_shares(self.model), set(self.model.used_features)
        return sorted(range(len(shares)), key=lambda feature: (feature not in used, -shares[feature]))

    @cached_property
    def oblique_nodes(self) -> list[int]:
        trees = self.model.trees
        if len(trees) > 1 or OBLIQUE not in trees[0].arrays.tests["kind"]:
            return []
        return [index for index, node in enumerate(read_nodes(trees[0])) if feature_plots.plane_of(node)]

    def feature(self, option: str, name: str | None, besides: int | None = None) -> int:
        names = [feature.name for feature in self.model.schema.features]
        if name is None:
            return next(feature for feature in self.ranked_features if feature != besides)
        if name not in names:
            raise InputError.about(
                option, f"The model has no feature {name!r}. The list of pictures names its features."
            )
        if names.index(name) == besides:
            raise InputError.about(option, "`x` and `y` are the same feature. Name two.")
        return names.index(name)

    def output(self, target: str | None) -> int:
        names = self.model.schema.target.names
        if target is not None and target not in names:
            raise InputError.about("target", f"The model has no target {target!r}. It predicts {', '.join(names)}.")
        return 0 if target is None else names.index(target)

    def performance(self, target: str | None = None) -> Performance:
        name = self.model.schema.target.names[self.output(target)]
        return (self.model.assessment.targets or {}).get(name, self.model.assessment)


class Gallery(Material):
    def listing(self) -> PictureListing:
        return PictureListing(
            pictures=[
                PictureInfo(name=name, summary=kind.summary, options=kind.options.split())
                for name, kind in KINDS.items()
                if not self._lack(kind)
            ],
            features=[self.model.schema.features[feature].name for feature in self.ranked_features],
            oblique_nodes=self.oblique_nodes,
        )

    def draw(self, name: str, options: PictureOptions | None = None) -> Picture:
        if name not in KINDS:
            raise InputError.about("picture", f"There is no picture {name}. Choose one of {', '.join(KINDS)}.")
        kind, chosen = KINDS[PictureName(name)], (options or PictureOptions()).model_dump(exclude_none=True)
        if stray := chosen.keys() - kind.options.split():
            others = f"Its options are {', '.join(kind.options.split())}." if kind.options else "It takes none."
            raise InputError.about(min(stray), f"The picture {name} has no option {min(stray)}. {others}")
        if lack := self._lack(kind):
            raise InputError(f"The picture {name} needs {lack}.")
        with house_style():
            return kind.draw(self, **chosen)

    def _lack(self, kind: "Kind") -> str | None:
        return next((need.what for need in kind.needs if not need.is_met(self)), None)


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
        encoded = Encoder(model.schema, model.used_features).encode([row])
        if encoded.faults:
            raise InputError.in_rows(encoded.faults)
        path |= view.path_of(encoded.x[0])
    return draw_tree(view, node, depth, path)


def _regions(material: Material, x: str | None = None, y: str | None = None, target: str | None = None) -> Picture:
    across = material.feature("x", x, besides=None if y is None else material.feature("y", y))
    return feature_plots.draw_regions(
        material.model, material.rows, [across, material.feature("y", y, across)], material.output(target)
    )


def _split(material: Material, node: int | None = None, target: str | None = None) -> Picture:
    view = TreeView(material.model, material.rows)
    return feature_plots.draw_split(view, material.oblique_nodes[0] if node is None else node, material.output(target))


def _dependence(material: Material, x: str | None = None, target: str | None = None) -> Picture:
    model, rows, output = material.model, material.rows, material.output(target)
    feature, kind = model.schema.features[material.feature("x", x)], model.schema.target.kind
    dependence = partial_dependence(model, feature.name, rows.x, rows.weights)
    colours = {output: style.BLUE if kind == "numbers" else style.ORANGE}
    if kind == "classes":
        palette, commonest = style.class_colours(model), np.argsort(-rows.outputs().sum(axis=0), kind="stable")
        shown = sorted(commonest[: len(style.PALETTE)].tolist()) if len(palette) != 2 else [style.watched_class(model)]
        colours = {k: palette[k] for k in shown}
    return feature_plots.draw_dependence(feature, dependence, colours, are_chances=kind != "numbers")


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
    return charts.draw_skill(material.report.skill_by_size)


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
        lambda of: charts.draw_importance(of.model),
        "",
        (_A_FEATURE,),
    ),
    PictureName.DEPENDENCE: Kind(
        "The model's mean answer as one feature is varied.", _dependence, "x target", (_ROWS, _A_FEATURE)
    ),
    PictureName.PRUNING: Kind(
        "Error against the number of leaves, and the size that was chosen.",
        lambda of: charts.draw_pruning(of.report.pruning),
        "",
        (Need("a tree that was pruned by cost and complexity", lambda of: len(of.report.pruning or ()) > 1),),
    ),
    PictureName.SKILL: Kind(
        "Skill against the model's length, beside a forest's.",
        _skill,
        "",
        (Need("a model whose length was chosen by validation", lambda of: of.report.skill_by_size),),
    ),
    PictureName.ROC: Kind("Cases found against false alarms.", partial(_curves, charts.draw_roc), "target", (_CURVES,)),
    PictureName.PRECISION_RECALL: Kind(
        "How many flags are right, against cases found.",
        partial(_curves, charts.draw_precision_recall),
        "target",
        (_CURVES,),
    ),
    PictureName.CALIBRATION: Kind(
        "Predicted probabilities against observed shares.",
        partial(_curves, charts.draw_calibration),
        "target",
        (_CURVES,),
    ),
    PictureName.PREDICTIONS: Kind(
        "Predicted against actual values.", partial(_residuals, charts.draw_predictions), "target", (_RESIDUALS,)
    ),
    PictureName.RESIDUALS: Kind(
        "How the errors are distributed.", partial(_residuals, charts.draw_residuals), "target", (_RESIDUALS,)
    ),
    PictureName.RELIABILITY: Kind(
        "The reliability square, with its cloud of refits.",
        lambda of: charts.draw_reliability(of.reliability),
        "",
        (Need("a finished analysis of the kind `reliability`", lambda of: of.reliability),),
    ),
}
