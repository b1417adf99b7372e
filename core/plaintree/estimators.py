"""scikit-learn estimators over every learner in the registry. They take arrays, and data frames as they are."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.preprocessing import LabelEncoder
from sklearn.utils import Tags, check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from plaintree.arrays import Floats, for_kernel
from plaintree.errors import InputError
from plaintree.explain.importance import importance_shares
from plaintree.explain.pictures.options import RowOptions
from plaintree.explain.predictor import Predictor
from plaintree.explain.rules import list_rules
from plaintree.fitting import FitSpec, fit_dataset
from plaintree.learners.registry import DEFAULT_ALGORITHM, LEARNERS, Params
from plaintree.parallel import in_threads, limit_threads
from plaintree.table.dataset import Dataset
from plaintree.table.encode import Encoded, Encoder
from plaintree.table.features import Target, label_text
from plaintree.table.prepare import prepare
from plaintree.table.schema import Schema
from plaintree.table.table import Table, from_frame

if TYPE_CHECKING:
    from plaintree.explain.pictures.picture import Picture


class _Estimator(BaseEstimator):  # type: ignore[misc]
    def __init__(
        self,
        algorithm: str = DEFAULT_ALGORITHM,
        *,
        columns: Mapping[str, Any] | None = None,
        costs: Mapping[Any, Mapping[Any, float]] | None = None,
        folds: int = 0,
        random_state: Any = 0,
        n_jobs: int | None = None,
        **params: Any,
    ) -> None:
        if unknown := params.keys() - Params.model_fields.keys():
            raise TypeError(f"{type(self).__name__} has no setting {min(unknown)}")
        self.algorithm, self.columns, self.costs, self.folds = algorithm, columns, costs, folds
        self.random_state, self.n_jobs = random_state, n_jobs
        for name in Params.model_fields:
            setattr(self, name, params.get(name))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @property
    def _threads(self) -> int | None:
        return self.n_jobs if self.n_jobs and self.n_jobs > 0 else None

    def _fit(self, X: Any, y: Floats, target: Target, sample_weight: Any) -> Self:
        table = self._table(X, reset=True)
        weights = np.ones(len(y))
        if sample_weight is not None:
            weights = column_or_1d(check_array(sample_weight, ensure_2d=False, dtype=np.float64))
        check_consistent_length(range(table.n_rows), y, weights)
        if (weights < 0).any() or not weights.any():
            raise InputError("Sample weights must not be negative, and not all zero.")
        spec, kept = self._spec(table), np.flatnonzero(weights)
        dataset = self._dataset(table, spec, y, target, weights)
        with limit_threads(self._threads):
            self.model_ = fit_dataset(dataset if len(kept) == len(y) else dataset.subset(kept), spec)
        return self

    def _table(self, X: Any, reset: bool) -> Table:
        if hasattr(X, "columns"):
            validate_data(self, X, reset=reset, skip_check_array=True)
            columns = list(from_frame(X).columns.values())
        else:
            columns = [pl.Series(column) for column in self._array(X, reset).T]
        names = getattr(self, "feature_names_in_", [f"x{index}" for index in range(len(columns))])
        return Table(dict(zip(names, columns, strict=True)))

    def _array(self, X: Any, reset: bool) -> Floats:
        x = np.asarray(validate_data(self, X, reset=reset, dtype=np.float64, ensure_all_finite=False))
        # scikit-learn's own search for them takes as long as predicting with a tree.
        with limit_threads(self._threads):
            if any(in_threads(lambda piece: np.isinf(piece).any(), np.array_split(x, 1 + x.size // 2**20))):
                raise InputError("X contains infinity. Use finite numbers, and NaN for a missing value.")
        return x

    def _spec(self, table: Table) -> FitSpec:
        seed = self.random_state
        request = {
            "target": "y" + "_" * max(map(len, table.names)),  # Longer than any column's name.
            "task": "regression",
            "features": None if hasattr(self, "feature_names_in_") else table.names,
            "columns": self.columns or {},
            "algorithm": self.algorithm,
            "params": {name: getattr(self, name) for name in Params.model_fields},
            "validation": {"folds": self.folds},
            "seed": seed if isinstance(seed, int) else int(check_random_state(seed).randint(2**31)),
        }
        return FitSpec.model_validate(request)

    def _dataset(self, table: Table, spec: FitSpec, y: Floats, target: Target, weights: Floats) -> Dataset:
        """The features are read as the service reads them. The target is scikit-learn's, so a stand-in is prepared."""
        stand_in = {str(spec.target): pl.Series(np.zeros(table.n_rows))}
        dataset = prepare(Table(table.columns | stand_in), spec)
        schema = Schema(columns=dataset.schema.columns, target=target)
        return replace(dataset, schema=schema, y=for_kernel(y), weights=weights, costs=self._costs(target))

    def _costs(self, target: Target) -> Floats | None:
        if self.costs is None:
            return None
        positions = {label_text(label): k for labels in target.classes for k, label in enumerate(labels)}
        matrix = 1 - np.eye(len(positions))
        for actual, row in self.costs.items():
            for predicted, cost in row.items():
                if not (cost >= 0 and {label_text(actual), label_text(predicted)} <= positions.keys()):
                    raise InputError(f"costs[{actual!r}][{predicted!r}] must name two classes and be at least 0.")
                matrix[positions[label_text(actual)], positions[label_text(predicted)]] = cost
        return matrix

    def _encode(self, X: Any, every_feature: bool = False) -> Encoded:
        check_is_fitted(self)
        schema = self.model_.schema
        features = range(len(schema.features)) if every_feature else self.model_.used_features
        encoded = Encoder(schema, features).table(self._table(X, reset=False))
        if encoded.faults:
            raise InputError.in_rows(encoded.faults)
        return encoded

    def _outputs(self, X: Any) -> Floats:
        check_is_fitted(self)
        columns = self.model_.schema.columns
        as_it_is = len(columns) == self.n_features_in_ and all(column.type == "number" for column in columns)
        x = self._array(X, reset=False) if as_it_is and not hasattr(X, "columns") else self._encode(X).x
        with limit_threads(self._threads):
            return self.model_.outputs(x)

    def explain(self, X: Any) -> list[dict[str, Any]]:
        """For each row, the answer that the service would give, with its reason and contributions."""
        encoded = self._encode(X)
        return Predictor(self.model_).answer_encoded(encoded, explain=True)

    def picture(self, name: str = "tree", X: Any = None, y: Any = None, /, **options: Any) -> "Picture":
        """An SVG picture, which a notebook shows. Give the training rows for a picture that shows them."""
        from plaintree.explain.pictures.gallery import Gallery  # Here, so that fitting does not load matplotlib.

        check_is_fitted(self)
        if (X is None) != (y is None):
            raise InputError("Give both X and y, or neither.")
        return Gallery(self.model_, None if X is None else partial(self._rows, X, y)).draw(name, RowOptions(**options))

    def _rows(self, X: Any, y: Any) -> Dataset:
        x, schema = self._encode(X, every_feature=True).x, self.model_.schema
        check_consistent_length(x, y)
        if schema.target.classes:
            y = LabelEncoder().fit(self.classes_).transform(y)
        return Dataset(schema, x, np.asarray(y, np.float64).reshape(len(x), len(schema.target.names)), np.ones(len(x)))

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, Any]:
        """A notebook shows a fitted tree as its picture."""
        if hasattr(self, "model_") and len(self.model_.trees) == 1:
            return {"text/plain": repr(self), "image/svg+xml": self.picture().svg}
        return dict(super()._repr_mimebundle_(**kwargs))

    @property
    def rules_(self) -> list[str]:
        check_is_fitted(self)
        try:
            return [rule.text for rule in list_rules(self.model_).rules]
        except InputError as error:
            raise AttributeError(error.detail) from None

    @property
    def feature_importances_(self) -> Floats:
        """One share for each input column."""
        check_is_fitted(self)
        names = getattr(self, "feature_names_in_", [f"x{index}" for index in range(self.n_features_in_)])
        positions = {name: position for position, name in enumerate(names)}
        owners = [positions[feature.column] for feature in self.model_.schema.features]
        return np.asarray(np.bincount(owners, importance_shares(self.model_), len(positions)), np.float64)


# scikit-learn reads an estimator's settings from its signature, and ours come from the registry.
*_named, _ = inspect.signature(_Estimator.__init__).parameters.values()
_Estimator.__init__.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
    [*_named, *(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in Params.model_fields)]
)


def _target_names(y: Any, count: int) -> tuple[str, ...]:
    given = getattr(y, "columns", [getattr(y, "name", None)])
    if len(set(given)) == count and all(name and isinstance(name, str) for name in given):
        return tuple(given)
    return ("y",) if count == 1 else tuple(f"y{index}" for index in range(count))


def _require_target(y: Any) -> Any:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    return y


class PlaintreeClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """Predicts a class. A setting left at None takes the algorithm's default; `folds` gives `model_.metrics`."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        labels = column_or_1d(check_array(_require_target(y), ensure_2d=False, dtype=None), warn=True)
        check_classification_targets(labels)
        self.classes_, codes = np.unique(labels, return_inverse=True)
        target = Target(kind="classes", names=_target_names(y, 1), classes=(tuple(self.classes_.tolist()),))
        return self._fit(X, codes[:, None].astype(np.float64), target, sample_weight)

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

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        numbers = check_array(_require_target(y), ensure_2d=False, dtype=np.float64)
        if not self.__sklearn_tags__().target_tags.multi_output:
            numbers = column_or_1d(numbers, warn=True)
        numbers = numbers.reshape(len(numbers), -1)
        return self._fit(X, numbers, Target(kind="numbers", names=_target_names(y, numbers.shape[1])), sample_weight)

    def predict(self, X: Any) -> Floats:
        outputs = self._outputs(X)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs
