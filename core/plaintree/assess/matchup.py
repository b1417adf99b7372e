"""Scores two finished models on the same labelled rows. Neither is refitted, so either may be an imported one."""

from contextlib import suppress
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from plaintree.arrays import Flags
from plaintree.assess.estimates import Statistic
from plaintree.assess.evaluation import LabelledSpec, labelled_dataset
from plaintree.assess.metrics import all_scores
from plaintree.assess.overlap import matching_rows, mirrors_training
from plaintree.assess.validation import HeldOut, with_own_baseline, yes_index
from plaintree.errors import InputError, Notice
from plaintree.model.model import Model
from plaintree.table.cells import Headers, listed
from plaintree.table.dataset import Dataset
from plaintree.table.encode import Rows
from plaintree.table.schema import UNNAMED_TARGET
from plaintree.table.table import Table

USUAL_TOP_K = 0.05
MIN_ROWS = 30
RARE_TWINS = 0.05
"""If more training rows than this share have a twin, leaving out the rows that match would distort the rest."""
_BACKWARDS_AUC, _BACKWARDS_ERRORS = 0.4, 4

TrainingRows = Literal["none_found", "left_out", "suspected", "unknown"]


class Rival(NamedTuple):
    name: str
    model: Model
    training: Table | Dataset | None = None
    """The rows that it was fitted on, or a sample of them, if they are at hand."""


class Scored(NamedTuple):
    held: HeldOut
    scores: dict[str, Statistic]
    training_rows: TrainingRows
    left_out: int


def score_rivals(
    own: Rival, other: Rival, table: Table, spec: LabelledSpec, earlier: Rows | None
) -> tuple[list[Scored], list[Notice]]:
    """Both are judged by one target, positive class and table of costs, without either's training rows."""
    judge = min((own, other), key=lambda rival: rival.model.schema.target.names == (UNNAMED_TARGET,))
    rivals = [rival._replace(model=_in_terms_of(judge, rival)) for rival in (own, other)]
    datasets = [labelled_dataset(rival.model, table, spec, rival.model.used_features, earlier) for rival in rivals]
    found = [training_rows(rival, table, spec, rows.n_rows) for rival, rows in zip(rivals, datasets, strict=True)]
    unseen = np.flatnonzero(~(found[0][0] | found[1][0]))
    if len(unseen) < MIN_ROWS:
        seen = (
            f" {rival.name} was fitted on {rows.sum():,}."
            for rival, (rows, _) in zip(rivals, found, strict=True)
            if rows.any()
        )
        raise InputError(
            f"A comparison needs {MIN_ROWS} rows that neither model has seen, and the table has "
            f"{datasets[0].n_rows:,} with an outcome.{''.join(seen)} Give other rows, such as later ones."
        )
    models = [rival.model for rival in rivals]
    costs = next((model.costs for model in models if model.costs is not None), None)
    positive = next((model.assessment.positive for model in models if model.assessment.positive is not None), None)
    scoring = spec.scoring_options(datasets[0], positive)
    scoring = scoring if scoring.positive is None else replace(scoring, top_k=scoring.top_k or USUAL_TOP_K)
    results = []
    for (name, model, _), whole, (seen_rows, state) in zip(rivals, datasets, found, strict=True):
        rows = replace(whole.subset(unseen), costs=costs)
        check_class_order(name, model, rows)
        held, baseline = with_own_baseline(model, rows, model.outputs(rows.x), scoring)
        state = "suspected" if mirrors_training(model, rows.x) else state
        results.append(Scored(held, all_scores(held, baseline), state, int(seen_rows.sum())))
    shared = [notice for notice in datasets[0].notices if notice in datasets[1].notices]
    return results, shared + [
        Notice(code=notice.code, message=f"For {rival.name}: {notice.message}")
        for rival, rows in zip(rivals, datasets, strict=True)
        for notice in rows.notices
        if notice not in shared
    ]


def check_class_order(name: str, model: Model, rows: Dataset) -> None:
    """Refuse an import that gives a class's rows far lower chances of it than others, as misordered `labels` do."""
    if model.algorithm not in ("lightgbm", "xgboost", "sklearn") or not model.schema.target.classes:
        return
    ranks, found = pl.DataFrame(model.outputs(rows.x), orient="row").select(pl.all().rank()).to_numpy(), []
    for index, label in enumerate(model.schema.target.classes[0]):
        own = ranks[rows.y[:, 0] == index, index]
        if pairs := len(own) * (rows.n_rows - len(own)):
            auc = (own.sum() - len(own) * (len(own) + 1) / 2) / pairs
            error = np.sqrt((rows.n_rows + 1) / (12 * pairs))  # Mann and Whitney's, for a model without skill.
            found += [label] * bool(auc < min(_BACKWARDS_AUC, 0.5 - _BACKWARDS_ERRORS * error))
    if found:
        raise InputError(
            f"{name} ranks the rows of {listed(found)} backwards, so its classes seem to be named in the wrong order. "
            "Import it with `labels` in the order of the original's classes: first the one that was 0 in training."
        )


def _in_terms_of(judge: Rival, rival: Rival) -> Model:
    """The rival's model with the judge's target. An import may lack its name, and have 0 and 1 for no and yes."""
    model, wanted, own = rival.model, judge.model.schema.target, rival.model.schema.target
    if rival is judge:
        return model
    if own.kind != wanted.kind or own.names not in (wanted.names, (UNNAMED_TARGET,) * len(wanted.names)):
        raise InputError(
            f"{judge.name} predicts {wanted.kind} of {listed(wanted.names)}, and {rival.name} {own.kind} of "
            f"{listed(own.names)}. A comparison needs one target; an import takes its name as `target`."
        )
    are_flags = own.kind == "classes" and yes_index(own) is not None and yes_index(own) == yes_index(wanted)
    if model.label_texts != judge.model.label_texts and not are_flags:
        raise InputError(
            f"{judge.name} has the classes {listed(wanted.classes[0])}, and {rival.name} {listed(own.classes[0])}. "
            "A comparison needs the same; an import takes them as `labels`."
        )
    positive = model.assessment.positive
    positive = None if positive is None else wanted.classes[0][own.classes[0].index(positive)]
    schema = model.schema.model_copy(update={"target": wanted, "target_columns": judge.model.schema.target_columns})
    return replace(model, schema=schema, assessment=model.assessment.model_copy(update={"positive": positive}))


def training_rows(rival: Rival, table: Table, spec: LabelledSpec, n_rows: int) -> tuple[Flags, TrainingRows]:
    """The rows to leave out, which are compared in every column that the table shares with the fit's."""
    model, headers, none = rival.model, Headers(table.names), np.zeros(n_rows, np.bool_)
    shared = [
        index
        for index, (column, _) in enumerate(model.schema.origins)
        if not column.history and all(headers.find(source.name) for source in column.inputs)
    ]
    with suppress(InputError):  # A column that no split uses may be unreadable. The leaves' counts then decide.
        if (training := rival.training) is not None:
            if isinstance(training, Table):
                training = labelled_dataset(model, training, LabelledSpec(), shared)
            matches = matching_rows(labelled_dataset(model, table, spec, shared), training, shared)
            if not matches.are_too_many:
                return none, "none_found"
            is_sample = isinstance(rival.training, Dataset) and training.n_rows < model.training.rows
            return (none, "suspected") if matches.by_chance > RARE_TWINS or is_sample else (matches.rows, "left_out")
    return none, "unknown"
