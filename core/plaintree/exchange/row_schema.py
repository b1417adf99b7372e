"""The JSON Schema of a model's input row."""

from typing import Any

from plaintree.explain.wording import history_text
from plaintree.model.model import Model
from plaintree.table.schema import Column


def row_schema(model: Model, title: str) -> dict[str, Any]:
    """Describes a clean row. The service also reads other spellings, such as a number written as text."""
    properties = {column.name: _property(column) for column in model.schema.inputs(model.interval_features)}
    choices, used = [], model.schema.histories(model.used_features)
    for name, history in model.schema.histories(model.interval_features).items():
        asking = {history.time.name: _property(history.time)}
        if history.by is not None:
            asking[history.by] = {"type": ["string", "number", "null"], "description": "Whose history it is."}
        properties |= asking | properties
        choices += [{"anyOf": [{"required": [name]}, {"required": list(asking)}]}] * (name in used)
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": title,
        "description": "A row to predict. null is a missing value. A field that is not required is for intervals"
        f"{' or history' * bool(choices)}.",
        "type": "object",
        "properties": properties,
        "required": [name for name in model.used_columns if name not in used],
    } | ({"allOf": choices} if choices else {})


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
    notes = [f"In {column.unit}."] * bool(column.unit) + _codes_note(column)
    if history := column.history:
        remedy = f"Send it, or send `earlier` rows with {', '.join(history.inputs)}."
        notes += [history_text(column.name, history), remedy]
    if column.clock:
        notes.append(
            "An elapsed time, where 1:30 is 1.5." if column.clock == "h:mm" else "An elapsed time, in seconds."
        )
    return {"type": [column.type, "null"]} | ({"description": " ".join(notes)} if notes else {})


def _codes_note(column: Column) -> list[str]:
    return [f"Codes that stand apart: {', '.join(column.codes)}."] * bool(column.codes)
