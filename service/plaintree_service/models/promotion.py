"""Reasons against putting one version in another's place: it would break callers, or serve them worse."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import timedelta
from itertools import islice
from typing import Any

from sqlalchemy import Connection, RowMapping, select

from plaintree.assess.traffic import Cohort, Counts, policies_in
from plaintree.errors import Notice
from plaintree.predict.policy import never_cited
from plaintree.table.cells import counted, listed, normalize_case, quoted
from plaintree.table.schema import Target, label_text
from plaintree_service.database.tables import now, policies, traffic
from plaintree_service.http.refs import Ref
from plaintree_service.models import lookup
from plaintree_service.models.schemas import Description, InputColumn

RECENT_DAYS = 7
DOUBTFUL_LOSS = 0.25
"""Of the current version's error, or of its skill if that is less."""
_KINDS = {
    "number": "a number",
    "category": "a label",
    "ordinal": "a label",
    "boolean": "yes or no",
    "datetime": "a time",
}
_REQUESTS = "requests"
_EARLIER = "\0"
_MAX_FIELDS, _LONGEST_FIELD = 5000, 1000


def sent_fields(own: Iterable[str], earlier: Iterable[str] | None) -> tuple[str, ...]:
    """Those of a request's rows and, marked, of its earlier rows. If those show none, they are taken to have all."""
    return tuple(own) if earlier is None else (*own, *([_EARLIER + name for name in earlier] or [_EARLIER]))


class FieldCounter:
    """Counts, with a version's traffic, the requests that had each field."""

    def __init__(self) -> None:
        self._layouts: Counter[tuple[str, tuple[str, ...]]] = Counter()
        self._keys: defaultdict[str, dict[str, str]] = defaultdict(dict)

    def note(self, version: str, requests: Iterable[tuple[str, ...]]) -> None:
        """Take the fields of each request."""
        self._layouts.update([(version, fields[:_MAX_FIELDS]) for fields in requests])

    def take(self) -> dict[str, Counter[str]]:
        """Names beyond the limits are not counted, so they seem not to be sent."""
        layouts, self._layouts = self._layouts, Counter()
        counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for (version, fields), requests in layouts.items():
            keys = self._keys[version]
            new = (name for name in fields if name not in keys and len(name) <= _LONGEST_FIELD)
            keys |= {name: _field_key(name) for name in islice(new, _MAX_FIELDS - len(keys))}
            counts[version].update(dict.fromkeys([_REQUESTS, *filter(None, map(keys.get, fields))], requests))
        return counts


def _field_key(name: str) -> str:
    """A digest, since a caller's names may be data too."""
    return f"field:{zlib.crc32(normalize_case(name).encode(errors='replace')):x}"


def objections(connection: Connection, description: dict[str, Any], current: RowMapping) -> list[Notice]:
    """Against a version with this description, in place of `current`."""
    new, old = Description.model_validate(description), Description.model_validate(current["description"])
    ref, found = str(lookup.ref_of(current)), []
    if _lacks_skill(new) and not _lacks_skill(old):
        message = f"It is not measurably better than always predicting the {_statistic(new)}."
        found.append(Notice(code="no_skill", message=message))
    if difference := _other_answers(new, old, ref):
        found.append(Notice(code="other_answers", message=difference))
    found += _other_columns(new, old, ref)
    if not set(old.edits) <= set(new.edits):
        found.append(Notice(code="edits_not_repeated", message=f"It lacks the edits that were made to {ref} by hand."))
    counts = Counter[str]()
    recent = (traffic.c.version_id == current["id"]) & (traffic.c.hour >= now() - timedelta(days=RECENT_DAYS))
    for hour in connection.scalars(select(traffic.c.counts).where(recent)):
        counts.update(hour)
    found += [*_unsent_columns(new, old, ref, counts), *_unusable_policies(connection, new, counts)]
    return found + [Notice(**notice) for notice in description.get("objections", {}).get(ref, ())]


def doubts(description: dict[str, Any], current: RowMapping) -> list[Notice]:
    """For a move by hand, where no fit has compared the two."""
    new, old = (side["metrics"].get("skill") for side in (description, current["description"]))
    losses = {(side.get("loss", "squared"), side.get("quantile")) for side in (description, current["description"])}
    if len(losses) > 1:  # Their skills are on different scales.
        return []
    if new is None or old is None or new >= old - DOUBTFUL_LOSS * min(old, 1 - old) or old <= 0:
        return []
    message = (
        f"Its validation gave a skill of {new:z.3f}, and that of {lookup.ref_of(current)} gave {old:.3f}. Compare "
        "the two on a table that neither has seen."
    )
    return [Notice(code="lower_skill", message=message)]


def _other_columns(new: Description, old: Description, ref: str) -> Iterator[Notice]:
    def kind(column: InputColumn) -> str:
        return "a number" if column.numbered else _KINDS[column.type]

    before = {_field_key(column.name): kind(column) for column in old.columns}
    for column in (column for column in new.columns if column.name in new.used_columns):
        wanted, sent = kind(column), before.get(_field_key(column.name))
        are_ones_and_zeros = (sent, wanted) == (_KINDS["number"], _KINDS["boolean"])
        if sent not in (None, wanted) and not are_ones_and_zeros:
            message = f"It reads {quoted(column.name)} as {wanted}, where {ref} takes {sent}."
            yield Notice(code="other_columns", message=message)
    if used := [name for name in _sources(new) if _field_key(name) in map(_field_key, old.protected)]:
        yield Notice(code="protected", message=f"It uses {listed(used)}, which {ref} protects.")


def _sources(version: Description) -> list[str]:
    """The columns that its answers depend on."""
    behind = (name for history in version.history.values() for name in (history.by, history.time, history.of) if name)
    return list(dict.fromkeys([*version.used_columns, *behind]))


def _statistic(version: Description) -> str:
    return Target(kind="numbers", names=("",), loss=version.loss, quantile=version.quantile).statistic


def _lacks_skill(version: Description) -> bool:
    return any(warning.code == "no_skill" for warning in version.warnings)


def _other_answers(new: Description, old: Description, ref: str) -> str | None:
    def subject(version: Description) -> str:
        names = [version.target] if isinstance(version.target, str) else version.target
        return f"{listed(names)} as {'a number' if version.task == 'regression' else 'a label'}"

    if (new.target, new.task) != (old.target, old.task):
        return f"It predicts {subject(new)}, where {ref} predicts {subject(old)}."
    if {*map(repr, new.classes)} != {*map(repr, old.classes)}:  # `repr`, since in Python 1 equals True
        return f"Its labels are {listed(new.classes)}, where callers get {listed(old.classes)} from {ref}."
    if new.positive is not None and old.positive is not None and new.positive != old.positive:
        now, then = quoted(label_text(new.positive)), quoted(label_text(old.positive))
        return f"Its score is the chance of {now}, where that of {ref} is the chance of {then}."
    if _statistic(new) != _statistic(old):
        return f"It predicts the {_statistic(new)}, where {ref} predicts the {_statistic(old)}."
    if new.unit and old.unit and new.unit != old.unit:
        return f"It answers in {new.unit}, where {ref} answers in {old.unit}."
    return None


def _unsent_columns(new: Description, old: Description, ref: str, counts: Counts) -> Iterator[Notice]:
    """Without requests to go by, callers are taken to have the columns of the current version's table."""
    is_old = {_field_key(name) for name in old.used_columns if old.history.get(name) == new.history.get(name)}
    if not (needed := [name for name in new.used_columns if _field_key(name) not in is_old]):
        return

    def n_requests_with(name: str) -> int:
        if not (history := new.history.get(name)):
            return counts[_field_key(name)]
        earlier = counts[_field_key(_EARLIER)] + counts[_field_key(_EARLIER + (history.of or history.time))]
        worked_out = min(earlier, *(counts[_field_key(field)] for field in (history.time, history.by) if field))
        # A value that callers worked out by another definition will not do.
        return max(worked_out, 0 if name in old.history else counts[_field_key(name)])

    if requests := counts[_REQUESTS]:
        unsent = [name for name in needed if n_requests_with(name) < requests]
        most = requests - min(map(n_requests_with, needed))
        evidence = f"{most:,} of {counted(requests, 'request')} to {ref} lacked in the last {RECENT_DAYS} days"
    else:
        known = {_field_key(column.name) for column in old.columns if column.name not in old.used_columns}
        unsent, evidence = [name for name in needed if _field_key(name) not in known], f"{ref} never had"
    if unsent:
        yield Notice(code="unsent_columns", message=f"It needs {listed(unsent)}, which {evidence}.")


def _unusable_policies(connection: Connection, new: Description, counts: Counts) -> Iterator[Notice]:
    """Of those that callers have named lately."""
    for ref in map(Ref.parse, sorted(policies_in([Cohort(0, counts)]))):
        query = select(policies.c.policy["never_cite"]).filter_by(name=ref.name, version=ref.label, retired_at=None)
        if not (row := connection.execute(query).first()):
            continue
        if banned := never_cited(_sources(new), row[0] or []):
            cause = f"which must never cite {listed(banned)}"
        elif new.positive is None:
            cause = "since it has no `positive` class"
        else:
            continue
        yield Notice(code="unusable_policy", message=f"It cannot be used with {ref}, {cause}.")
