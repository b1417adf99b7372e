"""What a policy would do with a model: by its held-out scores, or on a table with its real amounts and overrides."""

from functools import partial
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from plaintree.arrays import Flags, Floats, Ints
from plaintree.errors import InputError, Notice
from plaintree.explain import summary, wording
from plaintree.explain.scored_file import slices
from plaintree.predict.amounts import expected_rows
from plaintree.predict.engine import Engine
from plaintree.predict.overrides import NO_OVERRIDE
from plaintree.predict.policy import LARGEST_COST, Decider
from plaintree.predict.reason_codes import NO_REASON
from plaintree.table.cells import Headers, counted, listed, quoted
from plaintree.table.encode import Rows, RowWarnings
from plaintree.table.history import Earlier
from plaintree.table.schema import label_text
from plaintree.table.table import Table
from plaintree.table.targets import encode_target


class BandEffect(BaseModel):
    name: str
    min_score: float | None = Field(description="The lowest score that falls in it; null if none does.")
    share: float = Field(description="Its share of the rows.")
    precision: float | None = Field(description="The share of its rows that are positive.")
    recall: float | None = Field(description="Its share of the positive rows; null on a table that has none.")
    surcharge: float | None = Field(
        default=None, description="With costs and a capacity: what it must save on a row, besides its cost, to take it."
    )
    rows: int | None = Field(default=None, description="On a table: its rows.")
    amount: float | None = Field(default=None, description="On a table: the sum of the policy's amount.")
    positive_amount: float | None = Field(default=None, description="The same over its positive rows.")
    cost: float | None = Field(default=None, description="By costs: its rows' part of the preview's `cost`.")


class OverrideEffect(BaseModel):
    name: str
    rows: int = Field(description="The rows that it decided.")
    changed: int = Field(description="Those that the score would have put in another band.")
    precision: float | None = Field(description="The share of its rows that are positive.")


class ReasonUse(BaseModel):
    code: str
    columns: list[str] = Field(description="Those that share it.")
    typical: dict[str, list[str]] = Field(description="For each of its features, what a row's value is set against.")
    message: str | None = Field(description="The policy's wording.")
    rows: int | None = Field(description="On a table: the rows beyond the first band that cite it.")


class Preview(BaseModel):
    in_sample: bool = Field(description="True if measured on the model's training rows, which flatter it.")
    rows: int | None = Field(default=None, description="On a table: the rows that were decided.")
    bands: list[BandEffect]
    overrides: list[OverrideEffect] = Field(default=[], description="On a table.")
    reasons: list[ReasonUse] = Field(description="Every code that the score can give.")
    cost: float | None = Field(default=None, description="By costs: the mean cost of a row. Real amounts need a table.")
    cost_if_all_pass: float | None = Field(default=None, description="The same with every row in the first band.")
    warnings: list[Notice]

    def __str__(self) -> str:
        return summary.format_preview(self.model_dump())


def preview(decider: Decider, amount: float | None = None) -> Preview:
    """From the scores that the model keeps. `amount` is assumed for every row, in place of those of training."""
    policy, banding = decider.policy, decider.banding
    if not banding.table.steps:
        raise InputError.about("dataset", "This model's document holds no scores. Preview the policy on a table.")
    if amount is not None and policy.amount is None:
        raise InputError.about("amount", "This policy reads no amount. Remove `amount`.")
    if not (expected := banding.expected if amount is None else expected_rows(banding.table, None)):
        detail = f"This policy depends on each row's {policy.amount}. Preview it on a table, or give an `amount`."
        raise InputError.about("amount", detail)
    rate, totals, recalls, in_sample = _gains(decider)
    found = np.diff(np.interp(expected.ends, totals, recalls))[:, 0] * expected.shares / np.diff(expected.ends)[:, 0]
    chosen = banding.bands(expected.scores, expected.amounts if amount is None else amount)
    grid = np.linspace(0, 1, 10_001).round(4)
    scores, bands = (
        (expected.scores, chosen) if policy.amount and amount is None else (grid, banding.bands(grid, amount or 0))
    )
    effects = []
    for index, band in enumerate(policy.bands):
        share, recall = float(expected.shares[chosen == index].sum()), float(found[chosen == index].sum())
        effects.append(
            BandEffect(
                name=band.name,
                min_score=_lowest_score(decider, index, scores[bands == index]),
                share=share,
                precision=min(recall * rate / share, 1) if share else None,
                recall=recall,
                surcharge=banding.surcharges[index] or None,
            )
        )
    notices = _notices(decider, in_sample, effects)
    if policy.overrides:
        message = (
            "The overrides are left out, since a model keeps no rows. Preview the policy on a table to count them."
        )
        notices.append(Notice(code="without_overrides", message=message))
    costs: dict[str, Any] = {}
    # A model does not keep the amounts of its positive rows, which are often larger than those of others at one score.
    if policy.by_costs and (amount is not None or not policy.amount):
        positives = np.minimum(found * rate, expected.shares)
        costs = _add_costs(decider, effects, chosen, amount or 0, expected.shares, positives)
    return Preview(in_sample=in_sample, bands=effects, reasons=_reasons(decider, None), warnings=notices, **costs)


def _add_costs(
    decider: Decider, effects: list[BandEffect], bands: Ints, amounts: Floats | float, shares: Floats, positives: Floats
) -> dict[str, Any]:
    """Set each band's cost, and return the preview's. `positives` is the part of each row's share that is positive."""
    banding, misses = decider.banding, positives * ((decider.policy.miss_cost or 0) + amounts)
    spent = shares * banding.costs[bands] + (shares - positives) * banding.false_alarms[bands]
    spent += misses * banding.missed[bands]
    for index, effect in enumerate(effects):
        effect.cost = float(spent[bands == index].sum())
    return {"cost": spent.sum(), "cost_if_all_pass": misses.sum()}


def _gains(decider: Decider) -> tuple[float, Floats, Floats, bool]:
    """The share of positive rows, the gains curve (shares of rows from the top, and recalls), and if it is in sample.

    A single tree's bands are cut from its own scores, which those of the folds' trees do not equal. So a band is
    credited with what the same ranks held in the folds.
    """
    model = decider.model
    table, positive = decider.banding.table, label_text(model.schema.target.classes[0][decider.positive])
    curves = next((curves for curves in model.assessment.curves if curves.label == positive), None)
    if not (table.in_sample and curves):
        totals, recalls = np.array([(0, 0), *((step.share, step.recall) for step in table.steps)]).T
        return table.rate, totals, recalls, table.in_sample
    alarms, recalls = np.array([(0, 0), *((p.false_positive_rate, p.true_positive_rate) for p in curves.roc)]).T
    in_sample = any(warning.code == "worse_than_folds" for warning in model.warnings)
    return curves.rate, curves.rate * recalls + (1 - curves.rate) * alarms, recalls, in_sample


def preview_on_table(
    decider: Decider, table: Table, earlier: Rows | None = None, *, in_sample: bool = False
) -> Preview:
    """Decide every row as a prediction would. Without the target, there are only counts and shares.

    The table's rows are each other's history, as in a fit.
    """
    model, policy, banding = decider.model, decider.policy, decider.banding
    actual = np.full(table.n_rows, np.nan)
    if Headers(table.names).find(model.schema.target.names[0]) is not None:
        y, faults = encode_target(model.schema, table)
        if faults:
            raise InputError.in_rows(faults, table.origin.place)
        actual = y[:, 0]
    kept, scores, amounts, bands, overrides, codes, notices = _decide_rows(decider, table, earlier)
    actual = actual[kept]
    known, positive, by_score = ~np.isnan(actual), actual == decider.positive, banding.bands(scores, amounts)
    effects = []
    for index, band in enumerate(policy.bands):
        own = bands == index
        effects.append(
            BandEffect(
                name=band.name,
                min_score=_lowest_score(decider, index, scores[by_score == index]),
                share=own.mean(),
                precision=_share(positive, own & known),
                recall=_share(own, positive),
                surcharge=banding.surcharges[index] or None,
                rows=own.sum(),
                amount=amounts[own].sum() if policy.amount else None,
                positive_amount=amounts[own & positive].sum() if policy.amount and known.any() else None,
            )
        )
    by_override = [
        OverrideEffect(
            name=name,
            rows=own.sum(),
            changed=(own & (bands != by_score)).sum(),
            precision=_share(positive, own & known),
        )
        for index, name in enumerate(decider.names.overrides)
        for own in [overrides == index]
    ]
    costs: dict[str, Any] = {}
    if policy.by_costs and known.any():
        costs = _add_costs(decider, effects, bands, amounts, known / known.sum(), positive / known.sum())
    if unexplained := np.count_nonzero((bands > 0) & (codes[:, 0] == NO_REASON)):
        message = (
            f"Of the rows beyond the first band, {unexplained:,} have no reason code, since no one code's typical "
            "values would have given a clearly lower score. Either a typical row is in that band too, or columns "
            "count only together, and should share a code."
        )
        notices.append(Notice(code="no_reason", message=message))
    return Preview(
        in_sample=in_sample,
        rows=len(bands),
        bands=effects,
        overrides=by_override,
        reasons=_reasons(decider, codes[bands > 0]),
        warnings=[*_notices(decider, in_sample, effects), *notices],
        **costs,
    )


def _decide_rows(
    decider: Decider, table: Table, earlier: Rows | None
) -> tuple[Flags, Floats, Floats, Ints, Ints, Ints, list[Notice]]:
    """Which rows could be decided, and for those the scores, amounts, bands, overrides and reason codes."""
    engine, warnings, parts, faults, start = Engine(decider.model), RowWarnings(), [], [], 0
    for part, unread in decider.history.complete_slices(partial(slices, table, decider.model), Earlier(earlier, True)):
        predictions = engine.predict(part, skip_errors=True, decider=decider, faults=unread)
        encoded, decisions = predictions.encoded, predictions.decisions
        assert decisions
        warnings.add(encoded)
        faults += [
            fault.model_copy(update={"row": start + row}) for row, fault in sorted(encoded.first_faults().items())
        ]
        amounts = (
            np.zeros(part.n_rows) if decider.amount is None else encoded.x[:, decider.amount].clip(0, LARGEST_COST)
        )
        overrides = np.array(decisions.overrides or [NO_OVERRIDE] * part.n_rows)
        parts.append((decisions.scores, amounts, decisions.bands, overrides, decisions.reasons().codes))
        start += part.n_rows
    kept, notices = np.ones(table.n_rows, np.bool_), list(warnings)
    if faults:
        error = InputError.in_rows(faults, table.origin.place)
        if len(faults) == table.n_rows:
            raise error
        kept[[fault.row or 0 for fault in faults]] = False
        message = f"Left out {counted(len(faults), 'row')} that a prediction would refuse. {error.detail}"
        notices.append(Notice(code="refused_rows", message=message))
    scores, amounts, bands, overrides, codes = (np.concatenate(arrays)[kept] for arrays in zip(*parts, strict=True))
    return kept, scores, amounts, bands, overrides, codes, notices


def _share(hits: Flags, among: Flags) -> float | None:
    return float(hits[among].mean()) if among.any() else None


def _lowest_score(decider: Decider, band: int, scores: Floats) -> float | None:
    if decider.policy.by_costs:
        return float(scores.min()) if len(scores) else None
    floor, ceiling = np.append(decider.banding.floors, np.inf)[band : band + 2].tolist()
    return floor if floor < ceiling else None


def _reasons(decider: Decider, cited: Ints | None) -> list[ReasonUse]:
    finder, features = decider.reasons, decider.model.schema.features
    return [
        ReasonUse(
            code=code,
            columns=list(dict.fromkeys(features[part].column for part in parts)),
            typical={
                features[part].name: [wording.value_text(features[part], value) for value in finder.typical[part]]
                for part in parts
            },
            message=decider.policy.wording.get(code),
            rows=None if cited is None else np.count_nonzero(cited == index),
        )
        for index, (code, parts) in enumerate(zip(finder.codes, finder.parts, strict=True))
    ]


def _notices(decider: Decider, in_sample: bool, effects: list[BandEffect]) -> list[Notice]:
    policy, messages = decider.policy, {}
    if in_sample:
        messages["in_sample"] = "This is measured on the training rows, which flatter the model."
    if empty := [band.name for band, own in zip(policy.bands, effects, strict=True) if band.capacity and not own.share]:
        messages["empty_band"] = (
            f"No row goes to {listed(empty)}. Rows with one score are never parted, so a small tree may have no group "
            "that fits a capacity. Raise the capacity, or fit a model with finer scores."
        )
    if policy.wording and (bare := [code for code in decider.names.codes if code not in policy.wording]):
        messages["no_wording"] = f"The policy has no `wording` for the reason codes {listed(bare)}."
    if decider.model.used_features and not decider.model.training.typical:
        messages["estimated_typical"] = (
            "This model's document does not hold its columns' typical values, so they are estimated from its splits."
        )
    if policy.amount and not decider.banding.expected and any(band.capacity for band in policy.bands):
        messages["unknown_amount"] = (
            f"This model does not know how large {quoted(policy.amount)} usually is, so a band with a capacity takes "
            "only rows whose scores are in that top share, and may stay well below it. Fit with it as a feature."
        )
    return [Notice(code=code, message=message) for code, message in messages.items()]
