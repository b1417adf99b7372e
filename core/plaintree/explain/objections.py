"""What a fit can find against its model's taking the place of an earlier one."""

from collections.abc import Iterator

from plaintree.assess.reference import ReferenceSpec, table_reference
from plaintree.assess.succession import Succession
from plaintree.assess.traffic import MIN_ROWS, Cohort
from plaintree.errors import InputError, Notice
from plaintree.explain.drift import measure_drift
from plaintree.explain.drift_report import FeatureDrift
from plaintree.model.model import Model
from plaintree.table.cells import counted
from plaintree.table.table import Table

UNLIKE_PSI = 2
"""As far apart as two normal distributions whose means differ by 1.4 standard deviations."""


def check_shortfall(succession: Succession | None, ref: str) -> Iterator[Notice]:
    """Says so if the new model is clearly worse than the earlier one, which is called `ref`."""
    if not (succession and succession.shortfall):
        return
    before, after, is_paired = succession.shortfall
    place, doubt = f"On the rows of {ref}'s own table", ""
    if is_paired and (paired := succession.head_to_head):
        place = f"On {counted(paired.rows, 'row')}"
        if paired.certainly_new:
            place += f" that {ref} has not seen"
        else:
            doubt = f" If {ref}, whose table is unknown, was fitted on those rows, they flatter it."
    skills = f"its skill is {after:z.3f} against {before:z.3f} for {ref}, where 0 is a constant answer and 1 is perfect"
    yield Notice(code="worse", message=f"{place} it is clearly worse: {skills}.{doubt}")


def check_outcomes(succession: Succession | None, ref: str, latest: list[Cohort]) -> Iterator[Notice]:
    """Until callers rely on the live version, its own table is as likely to have been the wrong one."""
    if not (succession and (slope := succession.odd_slope)) or sum(cohort.rows for cohort in latest) < MIN_ROWS:
        return
    if slope < 0:
        message = f"Its table's outcomes run against the answers of {ref}. Were the labels swapped, or the sign?"
    else:
        size = f"{max(slope, 1 / slope):,.0f} times as {'much' if slope > 1 else 'little'}"
        message = f"Its table's outcomes follow the answers of {ref}, but vary {size}. Are they in another unit?"
    yield Notice(code="other_outcomes", message=message)


def check_traffic(
    model: Model, table: Table, weight: str | None, live: Model, latest: list[Cohort]
) -> Iterator[Notice]:
    """Names the columns in which `model`'s table is nothing like the `latest` rows of `live`, though its own was."""
    try:
        reference = table_reference(live, table, ReferenceSpec(weight=weight))
    except InputError:  # A column of another type is told from the two versions' descriptions.
        return
    usual = {entry.feature for entry in measure_drift(live, latest).features if not entry.drifted}
    changes = [
        f"{entry.feature} ({entry.change or 'other labels'})"
        for entry in measure_drift(live, latest, reference=reference).features
        if _is_far_apart(entry) and entry.feature in usual
        if entry.column in model.used_columns and not entry.calendar
    ]
    if changes:
        message = f"It was trained on values unlike those that callers send now, in {'; '.join(changes[:3])}."
        yield Notice(code="unlike_traffic", message=message)


def _is_far_apart(entry: FeatureDrift) -> bool:
    has_other_labels = (entry.unseen.training_share or 0) - (entry.unseen.share or 0) > 0.5
    return entry.rows >= MIN_ROWS and (has_other_labels or (entry.drifted and (entry.psi or 0) > UNLIKE_PSI))
