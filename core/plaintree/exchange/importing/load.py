"""Imports a file's bytes or a live model. Nothing in a file is run, and no other library is called on it."""

import re
from codecs import BOM_UTF8
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import ValidationError

from plaintree.assess.evaluation import EvaluationSpec, assess_table, labelled_dataset, without_single_rows
from plaintree.assess.matchup import check_class_order
from plaintree.assess.metrics import headline_metrics
from plaintree.assess.overlap import mirrors_training
from plaintree.assess.ranking import rank
from plaintree.assess.reference import ReferenceSpec, table_reference
from plaintree.errors import InputError
from plaintree.exchange.importing.convert import convert
from plaintree.exchange.importing.lightgbm import read_lightgbm
from plaintree.exchange.importing.source import LIBRARIES
from plaintree.exchange.importing.spec import ImportFormat, ImportSpec
from plaintree.exchange.importing.xgboost import read_xgboost
from plaintree.model.assessment import Training
from plaintree.model.document import from_json
from plaintree.model.model import Model
from plaintree.predict.amounts import describe_amounts
from plaintree.predict.typical import typical_values
from plaintree.table.limits import Limits
from plaintree.table.schema import Schema
from plaintree.table.table import Table

_SAVE_JSON = 'Save it with `save_model("model.json")`.'
_SAVE_TEXT = "Save it with `save_model`, or send `model_to_string()`."
_PICKLE = (
    "This looks like a pickle, which can run code and is never opened. Save the model with its own `save_model`, or "
    "give the loaded object to `plaintree.import_model`."
)
_OPENINGS: dict[ImportFormat, bytes] = {
    "lightgbm": rb"\s*tree\r?\n",
    "xgboost": rb'\s*\{\s*("version"\s*:\s*\[[\d,\s]*\]\s*,\s*)?"learner"\s*:',
    "plaintree": rb'\s*\{\s*"format"\s*:\s*"plaintree-model"',
}
_REFUSED = {
    rb"\x80[\x02-\x05]|\x78[\x01\x5e\x9c\xda]|[c(][\w.]*\n": _PICKLE,
    rb"\{[LlIiU][\x00-\x1f]|binf": f"This is one of XGBoost's binary formats. {_SAVE_JSON}",
    rb'\s*(\[\s*"?\s*\{\s*\\?"nodeid|booster\[0\])': f"This is XGBoost's `dump_model`, which lacks parts. {_SAVE_JSON}",
    rb'\s*\{\s*"name"\s*:\s*"tree"': f"This is LightGBM's `dump_model`. {_SAVE_TEXT}",
    rb'\s*"tree(\\r)?\\n': "This is LightGBM's text inside a JSON string. Send the text itself as the body.",
}


def import_file(content: bytes, spec: ImportSpec, limits: Limits = Limits()) -> Model:
    """A model document, LightGBM's text or XGBoost's JSON."""
    content = content.removeprefix(BOM_UTF8)
    for opening, detail in _REFUSED.items():
        if re.match(opening, content):
            raise InputError(detail)
    found = next((name for name, opening in _OPENINGS.items() if re.match(opening, content)), None)
    library = spec.format or found or "plaintree"
    if found not in (None, library):
        raise InputError.about("format", f"`format` is {library}, but this file's is {found}.")
    if library == "plaintree":
        if given := sorted(spec.model_dump(exclude_defaults=True).keys() - {"format"}):
            raise InputError.about(given[0], f"`{given[0]}` is for another library's model, not a Plaintree document.")
        return from_json(content)
    _refuse_xgboost_settings(library, spec)
    try:
        with np.errstate(all="ignore"):  # What is not finite is refused in the end.
            source = read_xgboost(content, spec) if library == "xgboost" else read_lightgbm(content.decode(), spec)
            return convert(source, spec, limits)
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        cause = error.errors()[0]["msg"].removeprefix("Value error, ") if isinstance(error, ValidationError) else cause
        remedy = _SAVE_JSON if library == "xgboost" else _SAVE_TEXT
        raise InputError(f"This is not a whole {LIBRARIES[library]} model: {cause[:200]}. {remedy}") from None


def import_object(model: Any, spec: ImportSpec) -> Model:
    """A booster or a fitted estimator of LightGBM, XGBoost or scikit-learn."""
    libraries = [kind.__module__.partition(".")[0] for kind in type(model).__mro__]
    if not {"lightgbm", "xgboost"} & set(libraries):
        from plaintree.exchange.importing.scikit_learn import read_sklearn

        _refuse_xgboost_settings("sklearn", spec)
        return convert(read_sklearn(model), spec, Limits())
    is_estimator = hasattr(model, "fit")
    if is_estimator and not model.__sklearn_is_fitted__():
        raise InputError(f"This {type(model).__name__} is not fitted.")
    known: dict[str, Any] = {"labels": model.classes_.tolist()} if hasattr(model, "classes_") else {}
    if "lightgbm" in libraries:
        content = (model.booster_ if is_estimator else model).model_to_string().encode()
    else:
        content = bytes((model.get_booster() if is_estimator else model).save_raw("json"))
        if is_estimator and hasattr(model, "best_iteration"):
            known["iterations"] = model.best_iteration + 1
        if is_estimator and model.missing is not None and not np.isnan(model.missing):
            known["missing"] = float(model.missing)
    return import_file(content, spec.model_copy(update=known | spec.model_dump(exclude_defaults=True)))


def with_measurements(model: Model, table: Table) -> Model:
    """Give an import what a fit has from validation: metrics, the scores behind a capacity, and figures for drift."""
    if model.algorithm not in LIBRARIES:
        raise InputError("A fitted model has its own metrics. Import it without a table, and evaluate it on that.")
    model = _with_spaces(model, table) if model.algorithm == "lightgbm" else model
    rows = labelled_dataset(model, table, EvaluationSpec(), model.used_features)
    check_class_order("The model", model, rows)
    if mirrors_training(model, rows.x):
        raise InputError(
            "The table seems to hold the model's training rows, which flatter it: they fill its leaves too nearly as "
            "those did. Give only rows that it has not seen."
        )
    assessment, warnings = assess_table(model, table, EvaluationSpec())
    leaves = without_single_rows(assessment.leaves)
    scores, positive = model.assessment.scores, model.assessment.positive
    if scores and positive is not None:
        index = model.schema.target.classes[0].index(positive)
        if ranking := rank(rows.y[:, 0] == index, model.outputs(rows.x)[:, index], rows.weights):
            scores = ranking.table(False, describe_amounts(model, rows, index))
    assessment = assessment.model_copy(update={"scheme": "a table given at import", "leaves": leaves, "scores": scores})
    training = Training(
        typical=typical_values(model, rows) if scores else {},
        reference=table_reference(model, table, ReferenceSpec(held_out=True)),
    )
    metrics, warnings = headline_metrics(assessment, 1), [*model.warnings, *warnings]
    return replace(model, assessment=assessment, metrics=metrics, training=training, warnings=warnings)


def _with_spaces(model: Model, table: Table) -> Model:
    """LightGBM writes a name's spaces as underscores. The table tells which were spaces."""
    own = {*(column.name for column in model.schema.columns), *model.schema.target.names}
    spelt = {name.replace(" ", "_"): name for name in table.names if name not in own}
    columns = tuple(
        column
        if column.name in table.names
        else column.model_copy(update={"name": spelt.get(column.name, column.name)})
        for column in model.schema.columns
    )
    return replace(model, schema=Schema(columns=columns, target=model.schema.target))


def _refuse_xgboost_settings(library: str, spec: ImportSpec) -> None:
    for name in ("iterations", "missing"):
        if library != "xgboost" and getattr(spec, name) is not None:
            raise InputError.about(name, f"`{name}` is only for XGBoost, whose files leave it open. Remove it.")
