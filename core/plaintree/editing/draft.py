"""Apply edits to a page. Names and rule numbers are always those of the page before any edit."""

from contextlib import suppress
from dataclasses import replace
from datetime import date

import numpy as np

from plaintree.arrays import Floats
from plaintree.editing import refit
from plaintree.editing.spec import Edit, EditSpec
from plaintree.errors import InputError
from plaintree.explain import wording
from plaintree.explain.lines import PageView, number_text
from plaintree.explain.page import list_page
from plaintree.learners.common.monotone import monotone_tree
from plaintree.model.layout import FRACTIONAL
from plaintree.model.model import Model, average_names
from plaintree.model.node import CategoricalSplit, Node, build_tree, read_nodes
from plaintree.model.page import DOUBLING, Group, Line, Page, as_scores, page_model
from plaintree.resampling.losses import best_constant
from plaintree.table.cells import Headers, listed, quoted
from plaintree.table.dataset import Dataset
from plaintree.table.labels import LabelReader
from plaintree.table.schema import Label, day_number, label_text

MOST_POINTS = 50 * DOUBLING
HELD = "set_by_hand"
"""The detail that lists lines, and the statistic that marks rules, which this and later refits leave as they are."""
_ORDER = ("drop", "flatten", "set")
"""Flattening may move other amounts, so one that is set must come after it."""


def apply_edits(model: Model, spec: EditSpec, dataset: Dataset) -> Model:
    """The edited model, without evidence. No amount is fitted to `dataset`'s targets: they only describe the rules."""
    if model.has_formulas and not model.is_page:
        raise InputError("This model's formulas were not fitted as a page, so they cannot be edited. Fit it again.")
    draft, sentences = _Draft(model, dataset, spec.refit), {}
    for at, edit in sorted(enumerate(spec.edits), key=lambda pair: _ORDER.index(pair[1].action)):
        try:
            sentences[at] = draft.apply(edit)
        except InputError as error:
            raise InputError.about(f"edits.{at}", f"Edit {at + 1} cannot be made. {error.detail}") from None
    told = [sentences[at] for at in sorted(sentences)]
    told += ["Refitted the rest around that."] * (spec.refit and can_refit(model, spec))
    return replace(draft.finished(), edits=[*model.edits, *told, *[f"Reason: {spec.note}"] * bool(spec.note)])


def can_refit(model: Model, spec: EditSpec) -> bool:
    """Whether `refit` has anything to move. Plain rules share no rows, so they change only by taking over some."""
    return not _is_plain(model) or any(edit.action == "drop" for edit in spec.edits)


def _is_plain(model: Model) -> bool:
    """Whether each rule's start is its whole answer."""
    return not model.has_formulas and model.link in ("identity", "normalize")


class _Draft:
    def __init__(self, model: Model, dataset: Dataset, refits: bool) -> None:
        self._model, self._dataset, self._view, self._refits = model, dataset, PageView(model), refits
        self._printed, tree = list_page(model), model.only_tree
        nodes = read_nodes(tree)
        for node, start in zip(nodes, self._view.page.starts, strict=True):
            node.value, node.terms = start.copy(), ()
        self._root, self._lines = nodes[0], dict(enumerate(self._view.page.lines))
        self._rules = {int(tree.rule_ids[leaf]): nodes[leaf] for leaf in np.flatnonzero(tree.is_leaf)}
        earlier = model.details.get(HELD)  # The details of an imported document may have any shape.
        self._held = {at for at, name in enumerate(self._view.names) if isinstance(earlier, list) and name in earlier}
        self._held_before = frozenset(self._held)
        self._is_plain = _is_plain(model)

    def apply(self, edit: Edit) -> str:
        """Returns a sentence for the record."""
        if edit.rule is not None:
            printed = next((rule for rule in self._printed.rules if rule.id == edit.rule), None)
            if printed is None or edit.rule not in self._rules:
                raise InputError(f"The page has no rule {edit.rule}{', since it is dropped' * bool(printed)}.")
            name = f"the rule for {' and '.join(own.text for own in printed.conditions) or 'every row'}"
            return self._drop_rule(edit.rule, name) if edit.action == "drop" else self._set_start(edit, name)
        slot = self._slot(edit.line or "")
        if edit.action == "drop":
            del self._lines[slot]
            return f"Dropped the line {self._view.names[slot]}."
        self._held.add(slot)
        return self._flatten(slot, edit) if edit.action == "flatten" else self._set_amount(slot, edit)

    def _slot(self, name: str) -> int:
        names = self._view.names
        if (found := Headers(names).find(name) or Headers(names).find(name.replace(" * ", " × "))) is None:
            raise InputError(f"The page has no line {quoted(name)}. Its lines are {listed(names, 20) or 'none'}.")
        if names.index(found) not in self._lines:
            raise InputError(f"The line {quoted(found)} is dropped.")
        return names.index(found)

    # Rules

    def _nodes(self) -> list[Node]:
        """In the order of their ids."""
        nodes = [self._root]
        for node in nodes:
            nodes.extend(node.children)
        return nodes

    def _drop_rule(self, number: int, name: str) -> str:
        """Its last condition goes, so its rows join the other branch of that split, or the largest other."""
        dropped, nodes = self._rules.pop(number), self._nodes()
        if dropped is self._root:
            raise InputError("It is the only rule left, and every row needs one.")
        moved = self._dataset.subset(
            np.flatnonzero(build_tree(self._root).leaves(self._dataset.x) == nodes.index(dropped))
        )
        parent = next(node for node in nodes if dropped in node.children)
        others = [child for child in parent.children if child is not dropped]
        heir = max(others, key=lambda child: child.weight)
        if len(others) > 1:
            branches = [others.index(heir if child is dropped else child) for child in parent.children]
            parent.tests = [
                replace(test, branches={code: branches[branch] for code, branch in test.branches.items()})
                for test in parent.tests
                if isinstance(test, CategoricalSplit)
            ]
            parent.children, parent.missing = (
                others,
                FRACTIONAL if parent.missing == FRACTIONAL else branches[parent.missing],
            )
        elif parent is self._root:
            self._root = heir
        else:
            above = next(node for node in nodes if parent in node.children)
            above.children = [heir if child is parent else child for child in above.children]
        self._hand_over(dropped, moved, heir)
        return f"Dropped {name}."

    def _hand_over(self, dropped: Node, moved: Dataset, heir: Node) -> None:
        """Share a dropped rule's training counts among the rules that take its rows, and count the splits again."""
        nodes = self._nodes()
        leaves = build_tree(self._root).leaves(moved.x)
        while heir.children:  # It takes the rows that reach no single leaf, or all if the table has none.
            heir = max(heir.children, key=lambda child: child.weight)
        leaves[leaves == FRACTIONAL] = nodes.index(heir)
        for leaf in np.unique(leaves).tolist() or [nodes.index(heir)]:
            node, own = nodes[leaf], moved.subset(np.flatnonzero(leaves == leaf), features=False)
            weight = dropped.weight * (own.weights.sum() / moved.weights.sum() if own.n_rows else 1)
            share = weight / (weight + node.weight or 1)
            merged = self._merged_quantile(leaf)
            for k, name in enumerate(average_names(self._model)):
                if name in node.statistics and own.n_rows:
                    step = np.average(own.outputs()[:, k], weights=own.weights) - node.statistics[name]
                    node.statistics[name] = node.statistics[name] + share * step if merged is None else merged[k]
            if self._refits and self._is_plain and HELD not in node.statistics:
                node.value = node.value + share * (dropped.value - node.value) if merged is None else merged
            node.rows += dropped.rows * own.n_rows / moved.n_rows if own.n_rows else dropped.rows
            node.weight += weight
        for node in reversed([node for node in nodes if node.children]):
            node.rows, node.weight = (
                sum(getattr(child, name) for child in node.children) for name in ("rows", "weight")
            )
            if self._model.schema.target.level:  # A quantile does not follow from the children's.
                continue
            for name in node.statistics.keys() & set(average_names(self._model)):
                averages = [child.statistics.get(name, node.statistics[name]) for child in node.children]
                node.statistics[name] = float(_mean_over(node, np.array(averages)))

    def _merged_quantile(self, leaf: int) -> Floats | None:
        """That of all the rows that a leaf now has. None if the model predicts means, which are blended."""
        if not self._model.schema.target.level:
            return None
        rows = np.flatnonzero(build_tree(self._root).leaves(self._dataset.x) == leaf)
        return best_constant(self._dataset.subset(rows, features=False)) if len(rows) else None

    def _set_start(self, edit: Edit, name: str) -> str:
        assert edit.rule
        node, (column, of) = self._rules[edit.rule], self._column(edit)
        before, node.value = node.value, self._with_amount(node.value, column, edit)
        node.statistics[HELD] = 1
        old, new = (self._view.start_texts(self._view.shown(value))[column] for value in (before, node.value))
        if self._is_plain and self._model.schema.target.classes:
            old, new = (wording.percent(value[column]) for value in (before, node.value))
        elif self._view.combine != "points":
            new = number_text(edit.amount or 0)
        return f"Changed the start{of} of {name} from {old} to {new}."

    # Amounts

    def _column(self, edit: Edit) -> tuple[int, str]:
        """A position in the view's outputs, and the words that name it where there are several."""
        outputs, positive = self._view.outputs, self._model.positive
        if edit.of is None and (
            len(outputs) == 1 or (self._model.schema.target.kind == "classes" and positive is not None)
        ):
            return (0 if len(outputs) == 1 else positive or 0), ""
        with suppress(ValueError):
            if edit.of is not None:
                column = int(LabelReader(outputs).read(edit.of))
                return column, f" for {wording.quoted(outputs[column])}"
        raise InputError(f"`of` must name one of the page's columns: {listed(outputs, 20)}.")

    def _with_amount(self, scores: Floats, column: int, edit: Edit) -> Floats:
        view, amount, scores = self._view, edit.amount or 0.0, scores.copy()
        k, kind = view.columns[column], self._model.schema.target.kind
        if view.combine == "points" and (amount % 1 or abs(amount) > MOST_POINTS):
            raise InputError(f"The page is in whole points, from -{MOST_POINTS} to {MOST_POINTS}.")
        if view.combine == "product" and amount < 1e-100:
            raise InputError("The page multiplies, so an amount must be above 0. A factor of 1 has no effect.")
        if view.combine == "sum" and kind != "numbers" and not 0 <= amount <= 1:
            raise InputError("The rules give chances, so an amount is from 0 to 1: 25% is 0.25.")
        if view.combine == "sum" and kind == "classes":  # The other classes share the rest as they did.
            others = np.arange(len(scores)) != k
            shares = scores * others if scores[others].any() else others
            scores = (1 - amount) * shares / shares.sum()
        scores[k] = as_scores(view.combine, np.array(amount)) + (
            0 if view.reference is None else scores[view.reference]
        )
        return scores

    def _place(self, slot: int, at: Label) -> tuple[str, float | tuple[int, ...] | None]:
        """What `at` is called, and what it is: a value of a number, some labels' codes, or None for a missing value."""
        view, schema, line = self._view, self._model.schema, self._view.page.lines[slot]
        feature, text = schema.features[line.subject.feature], label_text(at)
        places = [*line.knots.tolist(), *(group.codes for group in view.ordered_groups(line)), None]
        entries = dict(zip((entry.value for entry in view.lines[slot].entries), places, strict=True))
        if text in entries:
            return text, entries[text]
        with suppress(ValueError):
            if not len(line.knots):
                code = int(LabelReader(feature.levels).read(at))
                return wording.quoted(feature.levels[code]), (code,)
            is_date = feature.kind == "date" and not line.subject.operator
            value = day_number(date.fromisoformat(text)) if is_date else float(text)
            if value in feature.special and line.groups:
                return f"code {text}", (feature.special.index(value),)
            if abs(value) <= 1e100 and len(line.knots) > 1:
                return text if is_date else number_text(value), value
        raise InputError(f"The line {quoted(view.names[slot])} has no {quoted(at)}. It lists {listed([*entries], 20)}.")

    def _set_amount(self, slot: int, edit: Edit) -> str:
        assert edit.at is not None
        line, (column, of), (where, place) = self._lines[slot], self._column(edit), self._place(slot, edit.at)
        if place is None:
            before = line.missing
            line = replace(line, missing=(after := self._with_amount(before, column, edit)))
        elif isinstance(place, tuple):
            before = next(own for codes, own in line.groups if place[0] in codes)
            rest = [Group(tuple(code for code in codes if code not in place), own) for codes, own in line.groups]
            chosen = [Group(tuple(code for code in codes if code in place), own) for codes, own in line.groups]
            after = self._with_amount(before, column, edit)
            rest += [Group(codes, self._with_amount(own, column, edit)) for codes, own in chosen]
            line = replace(line, groups=[group for group in rest if group.codes])
        else:
            knots = np.union1d(line.knots, [place])
            amounts = np.column_stack([np.interp(knots, line.knots, own) for own in line.amounts.T])
            before = amounts[at := knots.searchsorted(place)].copy()
            amounts[at] = after = self._with_amount(before, column, edit)
            line = replace(line, knots=knots, amounts=amounts)
        self._lines[slot] = line
        old, new = (self._view.amount_texts(scores)[column] for scores in (before, after))
        if self._view.combine != "points":  # It may have more digits than the page had.
            new = (
                f"× {wording.exact(edit.amount or 0)}"
                if self._view.combine == "product"
                else wording.signed(edit.amount or 0)
            )
        return f"Changed the amount{of} where {self._view.names[slot]} is {where} from {old} to {new}."

    def _flatten(self, slot: int, edit: Edit) -> str:
        line, name = self._lines[slot], self._view.names[slot]
        if edit.at is None:
            line, sentence = self._one_way(line, name, edit)
        else:
            where, place = self._place(slot, edit.at)
            if not isinstance(place, float) or place not in line.knots or len(line.knots) < 3:
                raise InputError(
                    "`at` must be a listed value of a line that has three or more. Leave it out, or use `set`."
                )
            kept = line.knots != place
            line, sentence = (
                replace(line, knots=line.knots[kept], amounts=line.amounts[kept]),
                f"Flattened {name} at {where}.",
            )
        self._lines[slot] = line
        is_free = slot not in self._held_before and not any(HELD in node.statistics for node in self._rules.values())
        moved = is_free and self._centre(slot)
        return sentence + " Its amounts and the starts moved, so that it is 0 at a typical value again." * moved

    def _centre(self, slot: int) -> bool:
        """Changes no answer. Returns whether it changed the page."""
        self._lines[slot], shift = refit.centred(self._view, self._lines[slot], self._dataset)
        for node in self._rules.values():
            node.value = refit.rounded_starts(self._view, node.value[None] + shift)[0] if shift.any() else node.value
        return bool(shift.any())

    def _one_way(self, line: Line, name: str, edit: Edit) -> tuple[Line, str]:
        """The nearest line without a turn, by isotonic regression with each entry weighed by its rows."""
        from scipy.optimize import isotonic_regression  # Here, so that serving never imports SciPy.

        line = refit.in_order(line, self._dataset)
        if not (count := refit.n_ordered(line, self._dataset)):
            raise InputError(f"The labels of {quoted(name)} have no order, so it has no turns. Use `set`.")
        entries = line.entries
        weights = (self._dataset.weights @ line.basis.scores(self._dataset.schema, self._dataset.x))[
            :count
        ] / self._dataset.weights.sum() + 1e-9
        ways = [True, False] if edit.direction is None else [edit.direction == "increasing"]
        flattened = entries.copy()
        for k, own in enumerate(entries[:count].T):
            fits = [isotonic_regression(own, weights=weights, increasing=rises).x for rises in ways]
            flattened[:count, k] = fits[int(np.argmin([weights @ (fit - own) ** 2 for fit in fits]))]
        if not (changed := ~np.isclose(flattened, entries, 1e-9, 0).all(axis=1)).any():
            raise InputError(f"The line {quoted(name)} has no turn to flatten.")
        entries[changed] = refit.rounded(self._view, flattened[changed])
        rises = np.sign(entries[count - 1] - entries[0])[self._view.columns]
        way = "goes one way" if np.ptp(rises) else {1: "only rises", -1: "only falls", 0: "is level"}[rises[0]]
        return line.with_entries(entries), f"Flattened {name}, so that it {way}."

    # The result

    def finished(self) -> Model:
        model, dataset, nodes = self._model, self._dataset, self._nodes()
        self._drop_leftover_lines()
        self._check_lines()
        if self._refits and not self._is_plain:
            leaves = build_tree(self._root).leaves(dataset.x)
            starts = np.array([node.value for node in nodes])
            free_rules = [at for at, node in enumerate(nodes) if not node.children and HELD not in node.statistics]
            free_lines = [at for at, slot in enumerate(self._lines) if slot not in self._held]
            page = Page(self._view.combine, starts, list(self._lines.values()))
            page = refit.make_up(self._view, page, dataset, leaves, free_rules, free_lines)
            self._lines = dict(zip(self._lines, page.lines, strict=True))
            for node, start in zip(nodes, page.starts, strict=True):
                node.value = start
        for node in reversed([node for node in nodes if node.children]):
            node.value = _mean_over(node, np.array([child.value for child in node.children]))
        link = "identity" if self._is_plain else model.link
        rules = Model(model.schema, [build_tree(self._root)], link=link, bounds=model.bounds, costs=model.costs)
        self._check_rules(rules)
        if not model.is_page:
            return rules
        lines = [self._weighed(slot, line) for slot, line in self._lines.items()]
        rules = replace(rules, details={HELD: [self._view.names[slot] for slot in self._lines if slot in self._held]})
        return page_model(rules, Page(self._view.combine, rules.only_tree.values, lines), dataset.x, dataset.weights)

    def _drop_leftover_lines(self) -> None:
        """A line that only corrects where the rules send a missing value goes with the last rule on its feature."""
        schema, x = self._model.schema, self._dataset.x
        before, after = (set(tree.arrays.tests["feature"]) for tree in (self._model.only_tree, build_tree(self._root)))
        for slot, line in list(self._lines.items()):
            is_idle = not line.entries[:-1].any() and not line.lacks_value(schema, x).any()
            if is_idle and slot not in self._held and line.subject.feature in before - after:
                del self._lines[slot]

    def _weighed(self, slot: int, line: Line) -> Line:
        """Its gain, which orders the page, follows the variance of its amounts."""
        scores = (own.scores(self._model.schema, self._dataset.x) for own in (self._view.page.lines[slot], line))
        before, after = (own.var(axis=0).sum() for own in scores)
        return replace(line, gain=line.gain * after / before) if before else line

    def _check_lines(self) -> None:
        signs = self._dataset.monotone
        for slot, line in self._lines.items():
            name = quoted(self._view.names[slot])
            if not refit.crosses_zero(line):
                raise self._without_zero(name, line)
            if signs is not None and (sign := signs[line.subject.feature]):
                line = refit.in_order(line, self._dataset)
                entries = line.entries[: refit.n_ordered(line, self._dataset)]
                scores = entries[:, -1] - (entries[:, 0] if entries.shape[1] > 1 else 0)
                if (sign * np.diff(scores) < -1e-9 * np.abs(scores).max()).any():
                    raise self._against_directions(f"The line {name}")

    def _check_rules(self, rules: Model) -> None:
        tree = rules.only_tree
        if self._dataset.monotone is not None and self._is_plain:
            pooled = monotone_tree(tree, self._dataset)
            if set(pooled.values[pooled.is_leaf, -1]) != set(tree.values[tree.is_leaf, -1]):
                raise self._against_directions("The rules")

    def _without_zero(self, name: str, line: Line) -> InputError:
        neutral = "× 1" if self._view.combine == "product" else "0"
        typical = ", ".join(self._view.amount_texts(refit.centred(self._view, line, self._dataset)[1]))
        return InputError.about(
            "edits",
            f"The line {name} would be {neutral} at no value, and a page measures each line from a value at which it "
            f"is {neutral}. Set one of its values to that. Or move the {typical} that it would give at a typical value "
            "out of all its amounts and into the starts, which changes no answer.",
        )

    def _against_directions(self, subject: str) -> InputError:
        stated = ", ".join(f"{quoted(name)} {direction}" for name, direction in self._model.monotone.items())
        remedy = "Change the neighbouring amounts too, or fit again without that direction."
        return InputError.about("edits", f"{subject} would go against `monotone` ({stated}). {remedy}")


def _mean_over(node: Node, values: Floats) -> Floats:
    return np.asarray(np.average(values, axis=0, weights=[child.weight + 1e-300 for child in node.children]))
