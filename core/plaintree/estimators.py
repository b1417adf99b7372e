"""scikit-learn estimators over every learner in the registry. They take arrays, and data frames as they are."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.preprocessing import LabelEncoder
from sklearn.utils import Tags, check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from plaintree.arrays import Floats, for_kernel
from plaintree.errors import InputError, Notice
from plaintree.explain.importance import importance_shares
from plaintree.explain.predictor import Answers
from plaintree.explain.scored_file import slices
from plaintree.fitted import FittedModel, read_spec, warn
from plaintree.fitting import FitSpec, fit_dataset
from plaintree.interop import is_frame
from plaintree.learners.registry import DEFAULT_ALGORITHM, LEARNERS, Params
from plaintree.model.model import Model
from plaintree.parallel import ahead, limit_threads
from plaintree.table.cells import Headers, series_of
from plaintree.table.dataset import Dataset
from plaintree.table.encode import Encoded, Encoder, RowWarnings
from plaintree.table.frames import few_records, from_frame
from plaintree.table.prepare import prepare
from plaintree.table.schema import Schema, Target
from plaintree.table.table import Origin, Table
from plaintree.table.targets import cost_matrix, find_extremes

if TYPE_CHECKING:
    from plaintree.explain.pictures.picture import Picture


class _Estimator(BaseEstimator):  # type: ignore[misc]
    # With metadata routing on, the groups that a splitter is given reach the inner folds too.
    __metadata_request__fit: ClassVar = {"groups": True}

    def __init__(
        self,
        algorithm: str = DEFAULT_ALGORITHM,
        *,
        columns: Mapping[str, Any] | None = None,
        costs: Mapping[Any, Mapping[Any, float]] | None = None,
        monotone: Mapping[str, str] | None = None,
        loss: str | None = None,
        quantile: float | None = None,
        positive: Any = None,
        calibrate: bool = False,
        treatment: str | None = None,
        folds: int = 0,
        gap: float = 0.0,
        random_state: Any = 0,
        n_jobs: int | None = None,
        **params: Any,
    ) -> None:
        if unknown := params.keys() - Params.model_fields.keys():
            raise TypeError(f"{type(self).__name__} has no setting {min(unknown)}")
        self.algorithm, self.columns, self.costs, self.monotone = algorithm, columns, costs, monotone
        self.loss, self.quantile = loss, quantile
        self.positive, self.calibrate, self.treatment = positive, calibrate, treatment
        self.folds, self.gap, self.random_state, self.n_jobs = folds, gap, random_state, n_jobs
        for name in Params.model_fields:
            setattr(self, name, params.get(name))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @property
    def model_(self) -> Model:
        if not hasattr(self, "fitted_model_"):  # The check takes longer than predicting a row.
            check_is_fitted(self)
        return self.fitted_model_.model

    def _fit(self, X: Any, y: Floats, target: Target, sample_weight: Any, groups: Any, time: Any) -> Self:
        """The features are read as the service reads them. The target is scikit-learn's, so it is put in afterwards."""
        table = self._table(X, reset=True)
        weights = np.ones(len(y))
        if sample_weight is not None:
            weights = column_or_1d(check_array(sample_weight, ensure_2d=False, dtype=np.float64))
        check_consistent_length(range(table.n_rows), y, weights)
        if (weights < 0).any() or not weights.any():
            raise InputError("Sample weights must not be negative, and not all zero.")
        columns = dict(table.columns)
        # Its ranks stand in for it, to show which columns of whole numbers act as quantities.
        ranks = np.unique(y[:, 0], return_inverse=True)[1].astype(np.float64)
        roles = {"target": _add_column(columns, "y", ranks), "task": "regression", "extreme_targets": "keep"}
        validation = {"group": _add_column(columns, "group", groups), "time": _add_column(columns, "time", time)}
        spec = self._spec(roles, validation, table.names, added=list(columns)[len(table.names) + 1 :])
        dataset = prepare(Table(columns, table.origin), spec.model_copy(update={"costs": None}))
        dataset = replace(
            dataset,
            schema=Schema(columns=dataset.schema.columns, target=target),
            y=for_kernel(y),
            weights=weights,
            costs=None if spec.costs is None else cost_matrix(spec.costs, target),
        )
        # scikit-learn's tools expect any numbers to be fitted, so what the service would refuse is only pointed out.
        used = np.flatnonzero(weights)
        extremes = [
            Notice(code="extreme_target", message=found.description) for found in find_extremes(target, y[used], used)
        ]
        dataset = replace(dataset, notices=(*dataset.notices, *extremes))
        with limit_threads(self.n_jobs):
            model = fit_dataset(dataset if weights.all() else dataset.subset(used), spec)
        self.fitted_model_ = FittedModel(replace(model, held_out=None))
        warn(model.warnings, stacklevel=4)
        return self

    def _spec(self, roles: dict[str, Any], validation: dict[str, Any], names: list[str], added: list[str]) -> FitSpec:
        """Every column of an array is a number to use. Of a frame's, identifiers and free text are left out."""
        seed = self.random_state
        as_given = "algorithm", "costs", "loss", "quantile", "positive", "calibrate", "treatment"
        fields = {name: getattr(self, name) for name in as_given}
        numbers = {} if hasattr(self, "feature_names_in_") else {name: {"type": "number"} for name in names}
        fields |= (
            {"ignore": added}
            if hasattr(self, "feature_names_in_")
            else {"features": [name for name in names if name != validation["group"]]}
        )
        fields |= {
            "columns": {**numbers, **(self.columns or {})},
            "history": {},
            "monotone": self.monotone or {},
            "params": {name: getattr(self, name) for name in Params.model_fields},
            "validation": validation | {"folds": self.folds, "gap": self.gap},
            "seed": seed if isinstance(seed, int) else int(check_random_state(seed).randint(2**31)),
        }
        return read_spec(FitSpec, fields | roles)

    def _table(self, X: Any, reset: bool) -> Table:
        if hasattr(X, "columns"):
            validate_data(self, X, reset=reset, skip_check_array=True)
            table = from_frame(X)
            renamed = dict(zip(table.names, self._names, strict=True))
            marks = {renamed[name]: mark for name, mark in table.origin.marks.items()}
            return Table(dict(zip(self._names, table.columns.values(), strict=True)), Origin(marks=marks))
        columns = [pl.Series(column) for column in _finite(self._array(X, reset)).T]
        return Table(dict(zip(self._names, columns, strict=True)))

    @property
    def _names(self) -> list[str]:
        if hasattr(self, "feature_names_in_"):
            return list(self.feature_names_in_.tolist())
        return [f"x{index}" for index in range(self.n_features_in_)]

    def _array(self, X: Any, reset: bool) -> Floats:
        """Not yet checked for infinity: scikit-learn's own search takes as long as predicting with a tree."""
        return np.asarray(validate_data(self, X, reset=reset, dtype=[np.float64, np.float32], ensure_all_finite=False))

    def _encode(self, X: Any, encoder: Encoder, then: Callable[[Floats], Floats]) -> Floats:
        """What `then` makes of the features. A large table goes a slice at a time, on several threads."""

        def work(rows: Table) -> tuple[Encoded, Floats]:
            return (encoded := encoder.encode(rows)), then(encoded.x)

        parts: Iterable[tuple[Encoded, Floats]]
        if encoded := self._encoded_records(X, encoder):
            parts = [(encoded, then(encoded.x))]
        else:
            parts = ahead(work, slices(self._table(X, reset=False), self.model_))
        results, warnings, faults, first_row = [], RowWarnings(), [], 0
        for encoded, result in parts:
            results.append(result)
            warnings.add(encoded)
            faults += encoded.faults_from(first_row)
            first_row += len(result)
        if faults:
            raise InputError.in_rows(faults)
        warn(warnings, stacklevel=5)
        return np.concatenate(results)

    def _encoded_records(self, X: Any, encoder: Encoder) -> Encoded | None:
        """For a few rows of a frame that has the fit's columns, and nothing wrong."""
        records = few_records(X) if is_frame(X) and hasattr(self, "feature_names_in_") else None
        if not records or list(records[0]) != self._names:
            return None
        return None if (encoded := encoder.encode(records)).faults else encoded

    def _outputs(self, X: Any) -> Floats:
        model = self.model_
        columns = model.schema.columns
        as_it_is = len(columns) == self.n_features_in_ and all(c.type == "number" and not c.special for c in columns)
        x = self._array(X, reset=False) if as_it_is and not hasattr(X, "columns") else None
        with limit_threads(self.n_jobs):
            if x is not None and x.dtype != np.float32:  # The encoder reads a narrow float as it prints.
                return model.outputs(x, checked=_finite)
            return self._encode(X, self.fitted_model_.encoder, model.outputs)

    def explain(self, X: Any) -> Answers:
        """For each row, the answer that the service would give, with its reason and contributions."""
        check_is_fitted(self)
        return self.fitted_model_.predictor.answer(self._table(X, reset=False), explain=True)

    def picture(self, name: str | None = None, X: Any = None, y: Any = None, /, **options: Any) -> "Picture":
        """A picture, which a notebook shows. Give the training rows for a picture that shows them."""
        if (X is None) != (y is None):
            raise InputError("Give both X and y, or neither.")
        return FittedModel(self.model_, training_sample=None if X is None else self._rows(X, y)).picture(
            name, **options
        )

    def _rows(self, X: Any, y: Any) -> Dataset:
        schema = self.model_.schema
        check_consistent_length(x := self._encode(X, Encoder(schema, range(len(schema.features))), np.asarray), y)
        if schema.target.classes:
            y = LabelEncoder().fit(self.classes_).transform(y)
        return Dataset(schema, x, np.asarray(y, np.float64).reshape(len(x), len(schema.target.names)), np.ones(len(x)))

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, Any]:
        """A notebook shows a fitted tree as its picture."""
        if hasattr(self, "model_") and len(self.model_.trees) == 1:  # HTML too, or Jupyter prefers scikit-learn's.
            return {"text/plain": repr(self), "image/svg+xml": (svg := self.picture().svg), "text/html": svg}
        return dict(super()._repr_mimebundle_(**kwargs))

    @property
    def rules_(self) -> list[str]:
        """One text for each rule, followed by the parts that its formula names."""
        check_is_fitted(self)
        try:
            listing = self.fitted_model_.rules()
        except InputError as error:
            raise AttributeError(error.detail) from None
        return [
            "\n".join([rule.text, *(line for part in listing.parts if rule.id in part.rules for line in part.lines)])
            for rule in listing.rules
        ]

    @property
    def feature_importances_(self) -> Floats:
        """One share for each input column."""
        model, positions = self.model_, {name: position for position, name in enumerate(self._names)}
        owners = [positions[feature.column] for feature in model.schema.features]
        return np.asarray(np.bincount(owners, importance_shares(model), len(positions)), np.float64)


# scikit-learn reads an estimator's settings from its signature, and ours come from the registry.
*_named, _ = inspect.signature(_Estimator.__init__).parameters.values()
_Estimator.__init__.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
    [*_named, *(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in Params.model_fields)]
)


def _finite(x: Floats) -> Floats:
    if np.isinf(x).any():
        raise InputError("X contains infinity. Use finite numbers, and NaN for a missing value.")
    return x


def _add_column(columns: dict[str, pl.Series], name: str, values: Any) -> str | None:
    """Return the name under which `values` were added. Text is the name of a column that is there already."""
    if values is None or isinstance(values, str):
        return values
    check_consistent_length(next(iter(columns.values())), values)
    while Headers(columns).find(name):
        name += "_"
    if hasattr(values, "to_frame"):
        [columns[name]] = from_frame(values.to_frame()).columns.values()
    else:
        array = column_or_1d(values)
        columns[name] = pl.Series(array) if array.dtype.kind in "biuf" else series_of(list(array))
    return name


def _target_names(y: Any, count: int) -> tuple[str, ...]:
    given = getattr(y, "columns", [getattr(y, "name", None)])
    if len(set(given)) == count and all(name and isinstance(name, str) for name in given):
        return tuple(given)
    return ("y",) if count == 1 else tuple(f"y{index}" for index in range(count))


def _target_values(y: Any) -> Any:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    values = y.to_numpy() if hasattr(y, "iloc") else y  # scikit-learn would turn pandas' nullable labels into floats.
    if getattr(getattr(values, "dtype", None), "kind", None) in ("m", "M"):
        raise InputError("y holds times or durations. Give it as numbers, in the unit that you want predicted.")
    return values


class PlaintreeClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """Predicts a class. A setting left at None takes the algorithm's default; `folds` gives `model_.metrics`."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, time: Any = None) -> Self:
        labels = column_or_1d(check_array(_target_values(y), ensure_2d=False, dtype=None), warn=True)
        check_classification_targets(labels)
        self.classes_, codes = np.unique(labels, return_inverse=True)
        target = Target(kind="classes", names=_target_names(y, 1), classes=(tuple(self.classes_.tolist()),))
        return self._fit(X, codes[:, None].astype(np.float64), target, sample_weight, groups, time)

    def predict_proba(self, X: Any) -> Floats:
        return self._outputs(X)

    def predict(self, X: Any) -> Any:
        outputs = self._outputs(X)
        return self.classes_[self.model_.decide(outputs)[:, 0].astype(np.int64)]


class PlaintreeRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """Predicts a number, or several. A setting left at None takes the algorithm's default."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = self.algorithm in LEARNERS and LEARNERS[self.algorithm].several_targets
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, time: Any = None) -> Self:
        numbers = check_array(_target_values(y), ensure_2d=False, dtype=np.float64)
        if not self.__sklearn_tags__().target_tags.multi_output:
            numbers = column_or_1d(numbers, warn=True)
        numbers = numbers.reshape(len(numbers), -1)
        return self._fit(
            X, numbers, Target(kind="numbers", names=_target_names(y, numbers.shape[1])), sample_weight, groups, time
        )

    def predict(self, X: Any) -> Floats:
        outputs = self._outputs(X)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs
