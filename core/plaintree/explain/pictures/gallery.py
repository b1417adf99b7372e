"""Draw any picture of a model by name. `KINDS` lists each one with its options and requirements."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from inspect import signature
from typing import Any

import numpy as np

from plaintree.assess.reliability import Reliability
from plaintree.errors import InputError
from plaintree.explain.dependence import partial_dependence
from plaintree.explain.importance import importance_shares
from plaintree.explain.lines import PageView
from plaintree.explain.nested_dichotomies import join_models
from plaintree.explain.pictures import charts, feature_plots, style
from plaintree.explain.pictures.options import PictureInfo, PictureListing, PictureName, PictureOptions
from plaintree.explain.pictures.page import PageDrawing
from plaintree.explain.pictures.picture import Picture
from plaintree.explain.pictures.style import shared_style
from plaintree.explain.pictures.tree import TreeDrawing
from plaintree.explain.pictures.tree_view import TreeView
from plaintree.explain.report import Report, report
from plaintree.model.assessment import Curves, Performance, Residuals
from plaintree.model.layout import OBLIQUE
from plaintree.model.model import Model
from plaintree.model.node import lineage, read_nodes
from plaintree.model.page import has_page
from plaintree.table.dataset import Dataset
from plaintree.table.encode import Encoder


class Gallery:
    """The pictures of one model. `load_rows` returns its training rows, and is called only if a picture shows them."""

    def __init__(
        self, model: Model, load_rows: Callable[[], Dataset] | None = None, reliability: Reliability | None = None
    ) -> None:
        self.model, self.load_rows, self.reliability = model, load_rows, reliability

    def listing(self) -> PictureListing:
        return PictureListing(
            pictures=[
                PictureInfo(name=name, summary=kind.summary, options=kind.options)
                for name, kind in KINDS.items()
                if not self._unmet_requirement(kind)
            ],
            features=[self.model.schema.features[feature].name for feature in self.ranked_features],
            oblique_nodes=self.oblique_nodes,
        )

    def draw(self, name: str, options: PictureOptions | None = None) -> Picture:
        if name not in KINDS:
            raise InputError.about("picture", f"There is no picture {name}. Choose one of {', '.join(KINDS)}.")
        kind, chosen = KINDS[PictureName(name)], (options or PictureOptions()).model_dump(exclude_none=True)
        width = chosen.pop("width", None)
        if unknown := chosen.keys() - kind.options:
            others = f"Its options are {', '.join(kind.options)}." if kind.options else "It takes none."
            raise InputError.about(min(unknown), f"The picture {name} has no option {min(unknown)}. {others}")
        if requirement := self._unmet_requirement(kind):
            raise InputError(f"The picture {name} needs {requirement}.")
        with shared_style(width):
            return kind.draw(self, **chosen)

    def _unmet_requirement(self, kind: "PictureKind") -> str | None:
        return next((needed.description for needed in kind.requirements if not needed.is_met(self)), None)

    @cached_property
    def report(self) -> Report:
        return report(self.model)

    @cached_property
    def rows(self) -> Dataset:
        assert self.load_rows
        return self.load_rows().sample()

    @cached_property
    def ranked_features(self) -> list[int]:
        shares, owners = importance_shares(self.model), self.model.schema.owners
        used = {owners[feature] for feature in self.model.used_features}
        return sorted(dict.fromkeys(owners), key=lambda feature: (feature not in used, -shares[feature]))

    @cached_property
    def oblique_nodes(self) -> list[int]:
        trees = self.model.trees
        if len(trees) > 1 or OBLIQUE not in trees[0].arrays.tests["kind"]:
            return []
        return [index for index, node in enumerate(read_nodes(trees[0])) if feature_plots.split_plane(node)]

    def feature_index(self, option: str, name: str | None, besides: int | None = None) -> int:
        """The feature that the option `x` or `y` names, or else the most important one other than `besides`."""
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

    def target_index(self, target: str | None) -> int:
        names = self.model.schema.target.names
        if target is not None and target not in names:
            raise InputError.about("target", f"The model has no target {target!r}. It predicts {', '.join(names)}.")
        return 0 if target is None else names.index(target)

    def performance(self, target: str | None = None) -> Performance:
        name = self.model.schema.target.names[self.target_index(target)]
        return (self.model.assessment.targets or {}).get(name, self.model.assessment)


def _tree(
    gallery: Gallery,
    depth: int | None = None,
    node: int = 0,
    rule: int | None = None,
    row: dict[str, Any] | None = None,
    step: int | None = None,
) -> Picture:
    model = gallery.model
    if (step or 0) > len(model.joins):
        raise InputError.about(
            "step", f"The model has {len(model.joins) or 'no'} steps. Leave `step` out, or lower it."
        )
    if model.joins:
        *earlier, step_model = join_models(model)[: step or 1]
        view = TreeView(step_model, first_rule=1 + sum(int(join.only_tree.is_leaf.sum()) for join in earlier))
    else:
        target = model.schema.target
        shows_rows = gallery.load_rows and target.kind == "numbers" and target.n_outputs == 1
        view = TreeView(model, gallery.rows if shows_rows else None)
    path = set(lineage(view.tree, view.leaf_of(rule)) if rule else ())
    if row is not None:
        encoded = Encoder(model.schema, model.used_features).encode([row])
        if encoded.faults:
            raise InputError.in_rows(encoded.faults)
        path |= view.path_of(encoded.x[0])
    return TreeDrawing(view, view.fold(view.require(node), depth, path), path).picture()


def _page(gallery: Gallery, target: str | None = None) -> Picture:
    rows = gallery.rows if gallery.load_rows else None
    return PageDrawing(PageView(gallery.model), rows, gallery.target_index(target)).picture()


def _regions(gallery: Gallery, x: str | None = None, y: str | None = None, target: str | None = None) -> Picture:
    first = gallery.feature_index("x", x, besides=None if y is None else gallery.feature_index("y", y))
    features = [first, gallery.feature_index("y", y, besides=first)]
    return feature_plots.draw_regions(gallery.model, gallery.rows, features, gallery.target_index(target))


def _split(gallery: Gallery, node: int | None = None, target: str | None = None) -> Picture:
    node = gallery.oblique_nodes[0] if node is None else node
    return feature_plots.draw_split(TreeView(gallery.model, gallery.rows), node, gallery.target_index(target))


def _dependence(gallery: Gallery, x: str | None = None, target: str | None = None) -> Picture:
    model, rows, output = gallery.model, gallery.rows, gallery.target_index(target)
    index, kind = gallery.feature_index("x", x), model.schema.target.kind
    feature, column = model.schema.features[index], rows.x[:, index]
    # Quantiles alone would miss a rule for the rare large values, which is where fraud lies.
    also = None if feature.levels else feature_plots.FeatureAxis(feature, column).steps(column)
    dependence = partial_dependence(model, feature.name, rows.x, rows.weights, also=also)
    colours = {output: style.BLUE if kind == "numbers" else style.ORANGE}
    if kind == "classes":
        palette, commonest = style.class_colours(model), np.argsort(-rows.outputs().sum(axis=0), kind="stable")
        shown = sorted(commonest[: len(style.PALETTE)].tolist()) if len(palette) != 2 else [int(model.positive != 0)]
        colours = {k: palette[k] for k in shown}
    return feature_plots.draw_dependence(feature, dependence, colours, are_probabilities=kind != "numbers")


def _curves(
    draw: Callable[[Sequence[Curves], Sequence[str]], Picture], gallery: Gallery, target: str | None = None
) -> Picture:
    shown = gallery.performance(target).curves[: len(style.PALETTE)]
    colours = dict(zip(gallery.model.label_texts[0], style.class_colours(gallery.model), strict=True))
    return draw(shown, [colours.get(curve.label, style.ORANGE) for curve in shown])


def _residuals(draw: Callable[[str, Residuals], Picture], gallery: Gallery, target: str | None = None) -> Picture:
    name = gallery.model.schema.target.names[gallery.target_index(target)]
    if not (residuals := gallery.performance(target).residuals):
        raise InputError.about("target", f"No errors were measured for {name}. Choose another target.")
    return draw(name, residuals)


def _predictions(gallery: Gallery, target: str | None = None) -> Picture:
    return _residuals(partial(charts.draw_predictions, statistic=gallery.report.statistic), gallery, target)


def _skill(gallery: Gallery) -> Picture:
    assert gallery.report.skill_by_size
    return charts.draw_skill(gallery.report.skill_by_size)


def _importance(gallery: Gallery) -> Picture:
    return charts.draw_importance(gallery.model)


def _pruning(gallery: Gallery) -> Picture:
    assert gallery.report.pruning
    return charts.draw_pruning(gallery.report.pruning)


def _reliability(gallery: Gallery) -> Picture:
    assert gallery.reliability
    return charts.draw_reliability(gallery.reliability)


@dataclass(frozen=True)
class Requirement:
    description: str
    """Completes the sentence "The picture needs ..."."""
    is_met: Callable[[Gallery], object]


@dataclass(frozen=True)
class PictureKind:
    summary: str
    draw: Callable[..., Picture]
    requirements: Sequence[Requirement]

    @property
    def options(self) -> list[str]:
        """The parameters of `draw` after the gallery."""
        return list(signature(self.draw).parameters)[1:]


_ONE_TREE = Requirement(
    "a single tree, and this model combines several",
    lambda gallery: len(gallery.model.trees) == 1 or gallery.model.joins,
)
_LINES = Requirement(
    "a single tree with lines that hold for every rule",
    lambda gallery: has_page(gallery.model) and gallery.model.has_formulas,
)
_ROWS = Requirement(
    "the training rows, which an imported model or one whose table was deleted lacks", lambda gallery: gallery.load_rows
)
_CURVES = Requirement(
    "classes, and a fit with validation",
    lambda gallery: gallery.model.schema.target.classes and gallery.performance().curves,
)
_RESIDUALS = Requirement("a numeric target, and a fit with validation", lambda gallery: gallery.performance().residuals)
_A_FEATURE = Requirement("a model that uses a feature", lambda gallery: gallery.model.used_features)
_TWO_FEATURES = Requirement("two features", lambda gallery: len(gallery.ranked_features) > 1)
_OBLIQUE = Requirement("a tree that splits on a combination of two features", lambda gallery: gallery.oblique_nodes)
_PRUNED = Requirement(
    "a tree that was pruned by cost and complexity", lambda gallery: len(gallery.report.pruning or ()) > 1
)
_SIZED = Requirement("a model whose length was chosen by validation", lambda gallery: gallery.report.skill_by_size)
_REFITS = Requirement("a finished analysis of the kind `reliability`", lambda gallery: gallery.reliability)

KINDS = {
    PictureName.PAGE: PictureKind("The page: its rules, and a chart of each line.", _page, [_LINES]),
    PictureName.TREE: PictureKind("The tree, with its conditions and what each leaf predicts.", _tree, [_ONE_TREE]),
    PictureName.REGIONS: PictureKind(
        "The model's answer over two features, with the training rows.", _regions, [_ROWS, _TWO_FEATURES]
    ),
    PictureName.SPLIT: PictureKind(
        "An oblique split in its plane, with the training rows that reach it.", _split, [_OBLIQUE, _ROWS]
    ),
    PictureName.IMPORTANCE: PictureKind("How much each feature does for the model.", _importance, [_A_FEATURE]),
    PictureName.DEPENDENCE: PictureKind(
        "The model's mean answer as one feature is varied.", _dependence, [_ROWS, _A_FEATURE]
    ),
    PictureName.PRUNING: PictureKind(
        "Error against the number of leaves, and the size that was chosen.", _pruning, [_PRUNED]
    ),
    PictureName.SKILL: PictureKind("Skill against the model's length, beside a forest's.", _skill, [_SIZED]),
    PictureName.ROC: PictureKind("Cases found against false alarms.", partial(_curves, charts.draw_roc), [_CURVES]),
    PictureName.PRECISION_RECALL: PictureKind(
        "How many flags are right, against cases found.", partial(_curves, charts.draw_precision_recall), [_CURVES]
    ),
    PictureName.CALIBRATION: PictureKind(
        "Predicted probabilities against observed shares.", partial(_curves, charts.draw_calibration), [_CURVES]
    ),
    PictureName.PREDICTIONS: PictureKind("Predicted against actual values.", _predictions, [_RESIDUALS]),
    PictureName.RESIDUALS: PictureKind(
        "How the errors are distributed.", partial(_residuals, charts.draw_residuals), [_RESIDUALS]
    ),
    PictureName.RELIABILITY: PictureKind("The reliability square, with its cloud of refits.", _reliability, [_REFITS]),
}
