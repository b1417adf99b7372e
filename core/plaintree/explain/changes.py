"""What changed from one model to the next: on the page, in the answers and in the scores."""

from collections.abc import Iterator
from datetime import date
from typing import Literal, TypeAlias

import numpy as np
from pydantic import BaseModel, Field

from plaintree.arrays import Floats
from plaintree.assess.recalibration import Recalibration
from plaintree.assess.succession import HeadToHead, Succession
from plaintree.errors import InputError
from plaintree.explain import summary, wording
from plaintree.explain.importance import importance
from plaintree.explain.lines import Entry, PageLine, PageView, number_text
from plaintree.explain.matchup import ROUNDING_ERROR, without_noise
from plaintree.explain.page import EVERY_ROW, PageListing, PageRule, PageWriter
from plaintree.model.assessment import Metrics
from plaintree.model.model import Model
from plaintree.table.cells import counted, listed
from plaintree.table.schema import Label, label_text

MAX_RULES = 50
"""Of a tree with more, only the number of rules is compared."""
SLIGHT_CHANGE = 0.1
"""Of the span of a line's amounts."""
NOTABLE_IMPORTANCE = 0.05

Change: TypeAlias = Literal["added", "dropped", "changed"]


class LineChange(BaseModel):
    feature: str
    change: Change
    before: list[Entry] = Field(description="The line as it was printed; empty if it is new.")
    after: list[Entry]


class RuleChange(BaseModel):
    text: str = Field(description="The rule's conditions.")
    change: Change
    before: list[str] = Field(description="Its start as it was printed; empty if the rule is new.")
    after: list[str]


class Changes(BaseModel):
    """How a version differs from its parent."""

    summary: list[str] = Field(description="The changes in words: the scores, the answers, and then the page.")
    lines: list[LineChange]
    rules: list[RuleChange] = Field(description=f"Empty for an ensemble, and for more than {MAX_RULES} rules.")
    added_columns: list[str] = Field(description="Those that a row to predict newly needs.")
    dropped_columns: list[str]
    parent_metrics: Metrics | None = Field(description="The parent's own held-out scores, on its own table.")
    new_rows: HeadToHead | None = Field(description="Null if the parent can answer fewer than 50 rows that are new.")
    changed_share: float | None = Field(description="The share of the table's rows that get another label.")
    mean_difference: float | None = Field(description="How far a row's probability or number moves on average.")
    recalibration: Recalibration | None = Field(default=None, description="Null unless that is how it was made.")


def recalibration_changes(parent: Model, found: Recalibration, sentences: list[str]) -> Changes:
    unchanged = describe_changes(parent, parent)
    return unchanged.model_copy(update={"summary": sentences, "mean_difference": 0.0, "recalibration": found})


def describe_changes(parent: Model, model: Model, succession: Succession | None = None) -> Changes:
    succession = _without_noise(model, succession or Succession(None, None, None, None))
    added = [name for name in model.used_columns if name not in parent.used_columns]
    dropped = [name for name in parent.used_columns if name not in model.used_columns]
    sentences = [*_about_scores(parent, model, succession.head_to_head), *_about_answers(model, succession)]
    sentences += [f"Rows must now also have {listed(added)}."] * bool(added)
    sentences += [f"It no longer uses {listed(dropped)}."] * bool(dropped)
    lines: list[LineChange] = []
    rules: list[RuleChange] = []
    try:
        before, after = PageWriter(PageView(parent)).listing(), PageWriter(view := PageView(model)).listing()
    except InputError:
        sentences += _about_importance(parent, model)
    else:
        lines, rules = _line_changes(before, after), _rule_changes(before, after)
        about_page = [*_about_rules(before, after, rules), *_about_lines(before, after, lines, view)]
        sentences += about_page or ["The page is the same."]
    return Changes(
        summary=sentences,
        lines=lines,
        rules=rules,
        added_columns=added,
        dropped_columns=dropped,
        parent_metrics=parent.metrics,
        new_rows=succession.head_to_head,
        changed_share=succession.changed_share,
        mean_difference=succession.mean_difference,
    )


def _without_noise(model: Model, succession: Succession) -> Succession:
    paired, moved = succession.head_to_head, succession.mean_difference
    if paired:
        gaps = {name: without_noise(name, gap, paired.before[name].value) for name, gap in paired.difference.items()}
        paired = paired.model_copy(update={"difference": gaps})
    usual_answer = 1.0 if model.schema.target.classes else np.median(np.abs(model.linked(model.trees[0].values)))
    if moved and moved < ROUNDING_ERROR * usual_answer:
        moved = 0.0
    return succession._replace(head_to_head=paired, mean_difference=moved)


def _about_scores(parent: Model, model: Model, paired: HeadToHead | None) -> Iterator[str]:
    if paired and (gain := paired.difference.get("skill")):
        before, after = ({name: score.value for name, score in side.items()} for side in (paired.before, paired.after))
        scores = f"skill {after['skill']:z.3f} against {before['skill']:z.3f}"
        if "auc" in after:
            scores += f", and AUC {after['auc']:.3f} against {before['auc']:.3f}"
        is_better, is_worse = (gain.low or 0) > 0, (gain.high or 0) < 0
        verdict = "better than" if is_better else "worse than" if is_worse else "not clearly different from"
        rows = "that the parent has not seen" if paired.certainly_new else "that the parent may have been fitted on"
        sentence = f"On {counted(paired.rows, 'row')} {rows}, it is {verdict} the parent: {scores}."
        yield sentence + " It was fitted on those rows itself, which flatters it." * (not paired.held_out)
    if parent.metrics and model.metrics and parent.schema.target.loss == model.schema.target.loss:
        then, now = (summary.format_main_score(side.model_dump()) for side in (parent.metrics, model.metrics))
        yield f"In its own validation it has {now}. The parent had {then} in its own."


def _about_answers(model: Model, succession: Succession) -> Iterator[str]:
    if (difference := succession.mean_difference) is None:
        return
    if succession.changed_share is None:
        yield f"On this table, an answer moves by {number_text(difference, 3)} on average."
    else:
        moves = f"a chance moves by {number_text(100 * difference, 2)} percentage points on average"
        yield f"On this table, {wording.percent(succession.changed_share)} of the rows get another label, and {moves}."


def _about_importance(parent: Model, model: Model) -> Iterator[str]:
    before, after = ({entry.feature: entry.importance for entry in importance(side)} for side in (parent, model))
    for name in after | before:
        if abs((now := after.get(name, 0)) - (then := before.get(name, 0))) >= NOTABLE_IMPORTANCE:
            yield f"{name} has {now:.0%} of the importance, and had {then:.0%}."


def _change(before: object, after: object) -> Change:
    return "changed" if before and after else "added" if after else "dropped"


def _line_changes(before: PageListing, after: PageListing) -> list[LineChange]:
    old, new = ({line.feature: line.entries for line in page.lines} for page in (before, after))
    sides = ((name, old.get(name, []), new.get(name, [])) for name in new | old)
    return [LineChange(feature=name, change=_change(a, b), before=a, after=b) for name, a, b in sides if a != b]


def _rule_changes(before: PageListing, after: PageListing) -> list[RuleChange]:
    if max(len(before.rules), len(after.rules)) > MAX_RULES:
        return []
    old, new = ({_conditions(rule): rule.amounts for rule in page.rules} for page in (before, after))
    sides = ((text, old.get(text, []), new.get(text, [])) for text in new | old)
    return [RuleChange(text=text, change=_change(a, b), before=a, after=b) for text, a, b in sides if a != b]


def _conditions(rule: PageRule) -> str:
    return " and ".join(condition.text for condition in rule.conditions) or EVERY_ROW


def _about_rules(before: PageListing, after: PageListing, changes: list[RuleChange]) -> Iterator[str]:
    if max(len(before.rules), len(after.rules)) > MAX_RULES:
        old, new = ({(rule.text, *rule.amounts) for rule in page.rules} for page in (before, after))
        if old != new:
            yield f"It has {counted(len(new), 'rule')}, where there were {len(old):,}; {len(old & new):,} are the same."
    for rule in changes:
        now, then = ", ".join(rule.after), ", ".join(rule.before)
        if rule.change == "changed":
            subject = "It" if rule.text == EVERY_ROW else f"If {rule.text}, it"
            yield f"{subject} {'starts from' if after.lines else 'gives'} {now}, where it was {then}."
        else:
            yield f"New rule: {rule.text} ({now})." if rule.after else f"Dropped rule: {rule.text} ({then})."


def _about_lines(before: PageListing, after: PageListing, changes: list[LineChange], view: PageView) -> Iterator[str]:
    old, new = ({line.feature: line for line in page.lines} for page in (before, after))
    are_comparable, slight = (before.combine, before.outputs) == (after.combine, after.outputs), []
    if old and new and not are_comparable:
        yield "The page's amounts are of another kind now, so they cannot be compared one by one."
    for line in changes:
        if line.change != "changed":
            entries = "; ".join(f"{entry.value}: {', '.join(entry.amounts)}" for entry in line.after or line.before)
            yield f"{'New' if line.after else 'Dropped'} line for {line.feature} ({entries})."
        elif are_comparable and (sentence := _largest_move(old[line.feature], new[line.feature], view)):
            yield sentence
        elif are_comparable:
            slight.append(line.feature)
    if slight:
        yield f"Only slight changes in the {'lines' if slight[1:] else 'line'} for {', '.join(slight)}."


def _largest_move(old: PageLine, new: PageLine, view: PageView) -> str | None:
    """Where the line changed the most, unless even that is slight. A missing value is named only if nothing else is."""
    if bool(old.knots) != bool(new.knots):
        return f"The line for {new.feature} now takes it as {'a number' if new.knots else 'labels'}."
    values: list[Label] = [knot.at for line in (new, old) for knot in line.knots]
    values += [label for line in (new, old) for group in line.groups for label in group.labels]
    then, now = (np.array([*(_effect(line, value) for value in values), line.missing]) for line in (old, new))
    moves, least = np.abs(now - then), SLIGHT_CHANGE * np.ptp(np.vstack([then, now]), axis=0).max()
    if moves.max() <= least:
        return None
    at, output = np.unravel_index((moves[:-1] if moves[:-1].max(initial=0) > least else moves).argmax(), moves.shape)
    value = "missing" if at == len(values) else _value_text(values[at])
    whose = f" for {view.outputs[output]}" if view.outputs[1:] else ""
    is_now, was = (view.amount_text(float(side[at, output]), int(output)) for side in (now, then))
    return f"Where {new.feature} is {value}, its line gives {is_now}{whose} in place of {was}, its largest change."


def _effect(line: PageLine, value: Label) -> Floats | list[float]:
    for group in line.groups:
        if value in group.labels:
            return group.effect
    if not line.knots:
        return line.other or line.missing
    knots, effects = [_position(knot.at) for knot in line.knots], np.array([knot.effect for knot in line.knots])
    return np.array([np.interp(_position(value), knots, column) for column in effects.T])


def _position(value: Label) -> float:
    return date.fromisoformat(value).toordinal() if isinstance(value, str) else value


def _value_text(value: Label) -> str:
    return number_text(value) if type(value) is float else label_text(value)
