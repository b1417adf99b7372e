"""The coverage of served intervals, and a recalibration, in words."""

from collections.abc import Iterator

from plaintree.assess.arrivals import Due
from plaintree.assess.recalibration import Recalibration
from plaintree.assess.served_intervals import IntervalOutcome, Slip
from plaintree.errors import Notice
from plaintree.explain.wording import computed, percent, rough_percent
from plaintree.table.cells import counted

SLIPPED = "coverage_slipped"
_USUAL_LEVEL = 0.8
_MANY_OVERDUE = 0.2
_STILL_SHORT = 0.05
_WHOLE = 0.95


def slip_notice(slip: Slip) -> Notice:
    outcome, when = slip.outcome, f"In the latest {slip.days} days that can be judged, the" if slip.days else "The"
    level, rows = percent(outcome.level), counted(outcome.rows, "outcome")
    below, above = rough_percent(outcome.below), rough_percent(outcome.above)
    if isinstance(outcome, IntervalOutcome):
        finding = f"interval held {rough_percent(outcome.covered.value)} of {rows}: {above} were above it and {below}"
        finding += f" below, where {percent((1 - outcome.level) / 2)} should be on each side"
    else:
        finding = f"quantile had {below} of {rows} below it, and {above} above"
    return Notice(code=SLIPPED, message=f"{when} {level} {finding}. Recalibrate or retrain the model.")


def waiting_notices(due: Due) -> Iterator[Notice]:
    """For a duration."""
    if due.too_recent:
        message = (
            f"The coverage leaves out {counted(due.too_recent, 'recent forecast')}, since the late ones among them are "
            "not in yet."
        )
        yield Notice(code="too_recent", message=message)
    if len(due.judged.y) and due.overdue > _MANY_OVERDUE * (due.overdue + len(due.judged.y)):
        message = (
            f"{counted(due.overdue, 'forecast')} should have had an outcome by now. Most are taken as cancelled or "
            "never posted. If they are still to come, the intervals miss more than is stated."
        )
        yield Notice(code="many_overdue", message=message)


def describe_recalibration(found: Recalibration, unit: str | None) -> list[str]:
    before, after, suffix = *_usual(found), f" {unit}" if unit else ""
    sentences = [
        f"The quantiles were recalibrated from the outcomes of {counted(found.rows, 'forecast')}. The rules and the "
        "predictions are the same.",
        f"On outcomes that the correction had not seen, the {percent(after.level)} interval holds "
        f"{rough_percent(after.covered.value)}, where it held {rough_percent(before.covered.value)}. Its mean width is "
        f"{computed(after.mean_width)}{suffix}, and was {computed(before.mean_width)}.",
    ]
    change = found.pinball_loss_change
    verdict = "better" if (change.high or 0) < 0 else "worse" if (change.low or 0) > 0 else "not clearly different"
    losses = f"{computed(found.pinball_loss_after)} against {computed(found.pinball_loss_before)}"
    sentences.append(f"The quantiles' error (pinball loss) is {verdict}: {losses}.")
    if found.strength < _WHOLE:
        sentences.append(f"Part of the difference may be chance, so {found.strength:.0%} of the correction was made.")
    if found.too_recent:
        sentences.append(f"Left out as too recent to judge: {counted(found.too_recent, 'forecast')}.")
    return sentences


def check_recalibration(found: Recalibration) -> Iterator[Notice]:
    after = _usual(found)[1]
    is_short = after.covered.value < after.level - _STILL_SHORT and (after.covered.high or 1) < after.level
    if is_short and found.strength >= _WHOLE:
        message = (
            f"Even after recalibrating, the {percent(after.level)} interval holds only "
            f"{rough_percent(after.covered.value)} of the outcomes that it has not seen. Retrain the model."
        )
        yield Notice(code="still_miscalibrated", message=message)


def check_loss(found: Recalibration, parent: str) -> Iterator[Notice]:
    """An objection to promoting it."""
    if (found.pinball_loss_change.low or 0) > 0 and found.pinball_loss_after > 1.02 * found.pinball_loss_before:
        losses = (
            f"{computed(found.pinball_loss_after)}, where that of {parent} is {computed(found.pinball_loss_before)}"
        )
        yield Notice(code="worse", message=f"Its pinball loss on the recent outcomes is {losses}.")


def _usual(found: Recalibration) -> list[IntervalOutcome]:
    return [own for side in (found.before, found.after) for own in side if own.level == _USUAL_LEVEL]
