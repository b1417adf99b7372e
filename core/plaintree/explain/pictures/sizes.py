"""How error and skill change with a model's size."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from plaintree.explain.pictures import style
from plaintree.explain.pictures.style import BLUE, INK, NEUTRAL, ORANGE
from plaintree.explain.pictures.svg import Picture, picture_of
from plaintree.explain.report import PruningStep, SkillBySize


def draw_pruning(steps: Sequence[PruningStep]) -> Picture:
    title = "How the tree's size was chosen"
    figure, axes = style.chart(title, "Error as a share of a single leaf's. Lower is better.")
    leaves = [step.leaves for step in steps]
    dots = "o" if len(steps) <= 30 else ""
    axes.plot(leaves, [step.error for step in steps], "--", color=NEUTRAL, marker=dots, ms=4, label="Training rows")
    if steps[0].held_out_error is not None:
        errors, spreads = np.array([(step.held_out_error, step.standard_error or 0) for step in steps], np.float64).T
        axes.fill_between(leaves, errors - spreads, errors + spreads, color=BLUE, alpha=0.15, linewidth=0)
        axes.plot(leaves, errors, color=BLUE, marker=dots, ms=4, label="Held out, ± 1 s.e.")
    for step in steps:
        if step.chosen:
            error = step.error if step.held_out_error is None else step.held_out_error
            _mark_choice(
                axes, step.leaves, error, f"Chosen: {step.leaves:,} {'leaf' if step.leaves == 1 else 'leaves'}"
            )
    _size_axis(axes, leaves)
    axes.set(xlabel="Leaves", ylabel="Relative error")
    style.legend_below(figure)
    return picture_of(figure, title)


def draw_skill(table: SkillBySize) -> Picture:
    title, points = "The price of readability", sorted(table.points, key=lambda point: point.terms)
    note = "Held-out skill against the terms to be read. 0 is no better than the average; 1 is perfect."
    figure, axes = style.chart(title, note)
    terms = [point.terms for point in points]
    axes.plot(terms, [point.skill for point in points], color=BLUE, marker="o", ms=4, label="Readable models")
    if table.forest is not None:
        axes.axhline(table.forest, color=INK, linewidth=1, linestyle="--", label=f"A forest: {table.forest:.2f}")
    if points:
        skill = np.interp(table.chosen_terms, terms, [point.skill for point in points])
        _mark_choice(axes, table.chosen_terms, float(skill), f"Chosen: {table.chosen_terms:,} terms")
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 5, 10]))
    axes.set(xlabel="Terms", ylabel="Skill")
    style.legend_below(figure)
    return picture_of(figure, title)


def _mark_choice(axes: Axes, size: float, height: float, label: str) -> None:
    axes.plot(size, height, "D", color=ORANGE, markeredgecolor=INK, ms=8, zorder=4, label=label)


def _size_axis(axes: Axes, sizes: Sequence[int]) -> None:
    if max(sizes) > 50 and min(sizes) > 0:
        formatter = axes.xaxis.get_major_formatter()
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if max(sizes) < 2000 else (1,)))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.xaxis.set_major_formatter(formatter)
    else:
        axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 5, 10]))
