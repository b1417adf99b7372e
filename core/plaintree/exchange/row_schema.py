"""The JSON Schema of a model's input row."""

from collections.abc import Sequence
from typing import Any

from plaintree.explain.wording import history_text
from plaintree.model.model import Model
from plaintree.table.schema import Column, History, Schema


def row_schema(model: Model, title: str) -> dict[str, Any]:
    """Describes a clean row. The service also reads other spellings, such as a number written as text."""
    schema, target = model.schema, model.schema.target.names[0]
    properties = {column.name: _property(column) for column in schema.inputs(model.interval_features)}
    for history in schema.histories(model.interval_features).values():
        properties |= _asking(history) | properties
    further: dict[str, dict[str, Any]] = {}
    if model.uncertainty:
        further["intervals"] = {"description": "A row for quantiles, intervals and chances.", "$ref": "#"}
        further["intervals"] |= _demands(schema, model.interval_features)
        for name in {*(model.interval_columns or ())} - {*model.used_columns}:
            _add_note(properties[name], "Needed only for quantiles, intervals and chances.")
    if between := schema.target_duration:
        start, end = between.start, between.end
        further["times"] = {"description": "A row for answers as times.", "$ref": "#", "required": [start.name]}
        properties |= {column.name: _property(column) for column in (start, end)} | properties
        _add_note(properties[start.name], f"Answers as times count {target}, in {between.unit}, from it.")
        _add_note(properties[end.name], "With `now`, it tells of a row that has ended.")
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": title,
        "description": "A row to predict. null is a missing value."
        + " `$defs` has what further answers need." * bool(further),
        "type": "object",
        "properties": properties,
        **_demands(schema, model.used_features),
    } | ({"$defs": further} if further else {})


def _demands(schema: Schema, features: Sequence[int]) -> dict[str, Any]:
    """A history column may be sent, or else the fields by which it is worked out."""
    histories = schema.histories(features)
    choices = [{"anyOf": [{"required": [name]}, {"required": list(_asking(of))}]} for name, of in histories.items()]
    required = [column.name for column in schema.inputs(features) if column.name not in histories]
    return {"required": required} | ({"allOf": choices} if choices else {})


def _asking(history: History) -> dict[str, Any]:
    whose = {"type": ["string", "number", "null"], "description": "Whose history it is."}
    return {history.time.name: _property(history.time)} | ({} if history.by is None else {history.by: whose})


def _add_note(field: dict[str, Any], note: str) -> None:
    field["description"] = f"{field.get('description', '')} {note}".lstrip()


def _property(column: Column) -> dict[str, Any]:
    if column.type == "datetime":
        # Not the format `date-time`, which demands an offset.
        day, clock = "[0-9]{4}-[0-9]{2}-[0-9]{2}", r"[0-9]{2}:[0-9]{2}(:[0-9]{2}(\.[0-9]+)?)?"
        moment = f"{day}([T ]{clock}(Z|[-+][0-9]{{2}}:[0-9]{{2}})?)?"
        return {
            "type": ["string", "null"],
            "pattern": f"^({moment})$" if column.needs_day else f"^({moment}|{clock})$",
            "description": " ".join(
                [f"ISO 8601. Without an offset, it is in {column.time_zone}.", *_codes_note(column)]
            ),
        }
    if column.numbered:
        return {"type": ["integer", "null"], "description": "A label's number, as in training."}
    if column.levels:
        note = "The labels seen in training. The service takes any other as missing, with a warning."
        return {"type": ["string", "null"], "enum": [*column.levels, None], "description": note}
    described: dict[str, Any] = {"type": [column.type, "null"]}
    notes = [f"In {column.unit}."] * bool(column.unit) + _codes_note(column)
    if history := column.history:
        described["title"] = history_text(column.name, history)
        notes += [described["title"], f"Send it, or send `earlier` rows with {', '.join(history.inputs)}."]
    if column.clock:
        notes.append(
            "An elapsed time, where 1:30 is 1.5." if column.clock == "h:mm" else "An elapsed time, in seconds."
        )
    return described | ({"description": " ".join(notes)} if notes else {})


def _codes_note(column: Column) -> list[str]:
    return [f"Codes that stand apart: {', '.join(column.codes)}."] * bool(column.codes)
