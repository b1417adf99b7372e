"""Encode rows once, run the model once, and hold the result as arrays that every writer and counter reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from plaintree.arrays import Flags, Floats, Ints
from plaintree.compiled import kernel
from plaintree.errors import Fault, InputError
from plaintree.model.layout import FRACTIONAL, OBLIQUE, TreeArrays
from plaintree.model.links import IDENTITY, LINKS, choose_classes, hold_within, link_rows
from plaintree.model.model import Model
from plaintree.model.routing import add_row_output, find_leaves
from plaintree.predict.contributions import Attributor, Contributions
from plaintree.predict.forecasts import Forecast, ForecastSpec, forecast_encoder, make_forecast, make_times
from plaintree.predict.novelty import NoveltyCheck
from plaintree.predict.policy import Decider, Decisions
from plaintree.predict.times import Timeline, Times
from plaintree.table.encode import Encoded, Encoder, Rows
from plaintree.table.history import HistoryColumns
from plaintree.table.schema import Target
from plaintree.table.table import Table


@dataclass(slots=True)
class Predictions:
    """A model's result for some rows. The numbers of a row in `encoded.faults` mean nothing."""

    encoded: Encoded
    outputs: Floats
    """(rows, outputs): class probabilities, predicted numbers, or each flag's probability of yes."""
    predicted: Floats
    """(rows, targets), coded as `Dataset.y` is."""
    leaves: Ints | None = None
    """For a single tree: each row's leaf, or FRACTIONAL."""
    direct: Flags | None = None
    """For a single tree: whether the row reached its leaf without a surrogate or a missing value's default."""
    contributions: Contributions | None = None
    decisions: Decisions | None = None
    forecast: Forecast | None = None
    times: Times | None = None


def label_probabilities(target: Target, outputs: Floats) -> Floats:
    """One column for each label of each target. A flag's output is only the probability of its second label."""
    return (
        np.stack([1 - outputs, outputs], axis=2).reshape(-1, 2 * target.n_outputs)
        if target.kind == "flags"
        else outputs
    )


class Engine:
    """Make one for a model and keep it."""

    def __init__(self, model: Model) -> None:
        self.model, self._encoder = model, Encoder(model.schema, model.used_features)
        self._history = HistoryColumns(model.schema.histories(model.used_features))
        self._novelty = NoveltyCheck(model)
        self._has_classes = model.schema.target.kind == "classes"
        self._tree_arguments: tuple[Any, ...] = ()
        if len(model.trees) == 1:
            link, bounds, costs = LINKS[model.link], model.bound_array, model.cost_array
            self._tree_arguments = model.only_tree.arrays, model.has_formulas, link, bounds, costs, self._has_classes
            self._is_oblique = OBLIQUE in model.only_tree.arrays.tests["kind"]

    def predict(
        self,
        rows: Rows,
        absent_as_missing: bool = False,
        skip_errors: bool = False,
        contributions: bool = False,
        decider: Decider | None = None,
        forecast: ForecastSpec | None = None,
        faults: Sequence[Fault] = (),
        nows: Sequence[str] = (),
    ) -> Predictions:
        """`faults` were found in working out the rows' history. `nows` gives each row its own `forecast.now`."""
        # A forecast may read further features, and a policy an amount. No model can have both.
        spread = forecast if forecast and forecast.needs_distribution else None
        encoder = self._forecast_encoder if spread else decider.encoder if decider else self._encoder
        encoded = encoder.encode(rows, absent_as_missing)
        if faults:
            encoded.add_faults(faults)
        matched = decider.read(rows, encoded, absent_as_missing) if decider else None
        timing = None
        if forecast and forecast.needs_times:
            timing = self._timeline.read(rows, encoded, nows or forecast.now, forecast.windows or (), absent_as_missing)
        if encoded.faults and not skip_errors:
            raise InputError.in_rows(encoded.faults, rows.origin.place if isinstance(rows, Table) else str)
        self._novelty.add_warnings(encoded)
        x, credits = encoded.x, None
        if self._tree_arguments:
            outputs, classes, leaves, direct = _predict_with_tree(x, *self._tree_arguments)
            if self._is_oblique:  # A weighted sum fills in a missing value, which routing does not report.
                direct &= ~np.isnan(x[:, self.model.used_features]).any(axis=1)
            result = Predictions(
                encoded, outputs, classes if self._has_classes else self.model.decide(outputs), leaves, direct
            )
        else:
            if contributions and self._attributor.finds_scores(len(x)):  # Walking the trees is most of the work.
                credits = self._attributor.credit(x)
            outputs = self.model.into_outputs(credits.scores) if credits else self.model.outputs(x)
            result = Predictions(encoded, outputs, self.model.decide(outputs))
        if decider:
            result.decisions = decider.decide(x, outputs, matched)
        if contributions:
            result.contributions = self._attributor.attribute(x, result.predicted, credits)
        if spread:
            result.forecast = make_forecast(self.model, spread, encoded, outputs, timing)
        if timing:
            result.times = make_times(self._timeline, timing, encoded, outputs, result.forecast)
        return result

    def history(self, forecast: ForecastSpec | None = None, decider: Decider | None = None) -> HistoryColumns:
        """What completes rows before they are predicted."""
        if forecast and forecast.needs_distribution:
            return self._forecast_history
        return decider.history if decider else self._history

    @cached_property
    def _timeline(self) -> Timeline:
        return Timeline(self.model.schema)

    @cached_property
    def _forecast_history(self) -> HistoryColumns:
        return HistoryColumns(self.model.schema.histories(self.model.interval_features))

    @cached_property
    def _attributor(self) -> Attributor:
        return Attributor(self.model)

    @cached_property
    def _forecast_encoder(self) -> Encoder:
        return forecast_encoder(self.model)


@kernel
def _predict_with_tree(
    x: Floats,
    tree: TreeArrays,
    has_formulas: bool,
    link: int,
    bounds: Floats,
    costs: Floats,
    has_classes: bool,
) -> tuple[Floats, Floats, Ints, Flags]:
    """Equals `Tree.leaves`, `Model.outputs` and `Model.decide`, whose separate calls take twice as long for one row."""
    leaves, direct = find_leaves(tree, x)
    outputs = np.zeros((len(x), tree.values.shape[1]))
    nodes, shares = np.empty(len(tree.nodes), np.int64), np.empty(len(tree.nodes))
    for row, leaf in enumerate(leaves):
        if has_formulas or leaf == FRACTIONAL:
            add_row_output(tree, x[row], 1.0, nodes, shares, outputs[row])
        else:
            for k in range(outputs.shape[1]):
                outputs[row, k] = tree.values[leaf, k]
    if link != IDENTITY:
        link_rows(link, outputs)
    hold_within(bounds, outputs)
    return outputs, choose_classes(outputs, costs) if has_classes else outputs, leaves, direct
