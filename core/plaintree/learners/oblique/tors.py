"""TORS and WOLTReg (Carta and Frigau 2025): one procedure, with a linear SVM or a logistic regression at each node."""

from functools import partial
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import Field, model_validator

from plaintree.learners.common import base
from plaintree.learners.oblique import candidates
from plaintree.learners.oblique.combining import OWN, SEARCHED
from plaintree.learners.oblique.fitting import ObliqueSettings, Price, fit_oblique, oblique_learner
from plaintree.learners.oblique.grower import complete
from plaintree.learners.oblique.separating import Recipe, grow_separating
from plaintree.learners.oblique.solvers import HINGE, LOGISTIC
from plaintree.learners.oblique.state import Style
from plaintree.model.model import Model
from plaintree.table.dataset import Dataset

CORRELATIONS = {"pearson": candidates.PEARSON, "spearman": candidates.SPEARMAN, "partial": candidates.PARTIAL}

TERM_PRICE, SEARCH_PRICE = 2.0, 6.0
"""See `Style`. A term costs what it does in Akaike's criterion, and a searched cut as much as three."""
PRECISION = 0.01
"""Of the separator's margins. Rounding the coefficients moves them about as much."""

TermsPerSplit: TypeAlias = Annotated[int, Field(ge=1, le=200, description="The most features that one split combines.")]
Correlation: TypeAlias = Annotated[
    Literal["pearson", "spearman", "partial"],
    Field(
        description="How a split's features are chosen. With partial, each is the one that correlates most with the "
        "target once those before it are accounted for."
    ),
]
Quantiles: TypeAlias = Annotated[
    int, Field(ge=1, le=99, description="How many evenly spaced quantiles are tried as the line between low and high.")
]
SearchThreshold: TypeAlias = Annotated[
    bool, Field(description="Whether the best threshold along a direction competes with the separator's own.")
]
SingleFeatures: TypeAlias = Annotated[
    bool, Field(description="Whether a combination has to beat the best split on one feature.")
]

PUBLISHED = {
    "correlation": "pearson",
    "quantiles": 1,
    "search_threshold": False,
    "single_features": False,
    "reuse_sums": False,
    "min_samples_split": 5,
    "min_samples_leaf": 2,
    "min_deviance": 0.01,
    "prune": False,
}


class TorsSettings(ObliqueSettings):
    as_published: bool = Field(
        default=False,
        description="Follow the authors' procedure: their defaults replace ours, labels enter one by one, and "
        "coefficients keep more digits.",
    )
    terms_per_split: TermsPerSplit = 2
    correlation: Correlation = "partial"
    quantiles: Quantiles = 1
    C: Price = 1.0
    search_threshold: SearchThreshold = True
    single_features: SingleFeatures = True
    reuse_sums: bool = Field(
        default=True, description="Whether a node may cut the sum of the split above it again, which shortens rules."
    )
    min_deviance: float = Field(
        default=0.0, ge=0, le=1, description="Refuse a split that leaves less than this share of the root's impurity."
    )

    @model_validator(mode="before")
    @classmethod
    def _published_defaults(cls, given: Any) -> Any:
        return PUBLISHED | given if isinstance(given, dict) and given.get("as_published") else given

    def check(self, dataset: Dataset) -> None:
        super().check(dataset)
        if dataset.schema.target.kind == "classes":
            self.refuse_changed(["quantiles"], "classes have no quantiles")


class WoltregSettings(TorsSettings):
    C: Price = 100.0


def fit_tors(dataset: Dataset, settings: TorsSettings, run: base.Run, loss: int) -> Model:
    style = Style(settings.single_features, TERM_PRICE, SEARCH_PRICE, settings.min_deviance)
    if settings.as_published:
        style = Style(
            settings.single_features,
            min_deviance=settings.min_deviance,
            dummies=settings.terms_per_split,
            rounding=1e-4,
        )
    recipe = Recipe(
        loss=loss,
        terms=settings.terms_per_split,
        draw_terms=False,
        correlation=CORRELATIONS[settings.correlation],
        quantiles=settings.quantiles,
        cost=settings.C,
        thresholds=OWN | SEARCHED if settings.search_threshold else OWN,
        reuse_sums=settings.reuse_sums,
        sharpen=settings.search_threshold,
        precision=1e-5 if settings.as_published else PRECISION,
    )
    return fit_oblique(dataset, settings, run, style, partial(complete, grow_separating, recipe))


TORS = oblique_learner(
    "tors",
    "Splits on short sums of features, such as `cement + 1.8 × slag <= 412`, found by a weighted linear SVM.",
    TorsSettings,
    partial(fit_tors, loss=HINGE),
)
WOLTREG = oblique_learner(
    "woltreg",
    "Like tors, with a weighted logistic regression in the SVM's place.",
    WoltregSettings,
    partial(fit_tors, loss=LOGISTIC),
)
