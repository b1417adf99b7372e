"""How a shadow's answers and decisions compare with the live version's: the keys of its counts, and their report."""

from collections import Counter, defaultdict
from datetime import datetime
from itertools import starmap

import orjson
from sqlalchemy import Connection

from plaintree.assess.live import Choice
from plaintree.explain.wording import quoted
from plaintree.table.cells import counted
from plaintree_service.http.refs import LIVE, SHADOW, Ref
from plaintree_service.models import lookup
from plaintree_service.monitoring.schemas import BandAgreement, DecisionAgreement, ShadowReport
from plaintree_service.monitoring.store import total_counts

_Pairs = Counter[tuple[Choice, ...]]


def total_key(live: Ref, total: str) -> str:
    """The key under which a shadow counts its `rows`, `failed`, `labels`, `agreed` and `difference`."""
    return f"against:{live.label}:{total}"


def pair_key(live: Ref, policy: str | None, *pair: Choice) -> str:
    """The key for the rows with the live version's and the shadow's choice; or none, if it cannot use the policy."""
    return total_key(live, orjson.dumps([policy, *map(tuple, pair)]).decode())


def shadow_report(connection: Connection, name: str, since: datetime) -> ShadowReport:
    shadow, live = lookup.find(connection, Ref(name, SHADOW)), lookup.ref_of(lookup.find(connection, Ref(name, LIVE)))
    counts = total_counts(connection, shadow["id"], since)
    rows, failed, labels, agreed, difference = (
        counts[total_key(live, total)] for total in ("rows", "failed", "labels", "agreed", "difference")
    )
    by_policy: defaultdict[str | None, _Pairs] = defaultdict(Counter)
    for key, n_rows in counts.items():
        if key.startswith(total_key(live, "[")):
            policy, *pair = orjson.loads(key.removeprefix(total_key(live, "")))
            by_policy[policy][tuple(starmap(Choice, pair))] = n_rows
    policies = sorted(by_policy, key=lambda policy: (policy is None, -by_policy[policy].total()))
    decisions = [_agreement(policy, by_policy[policy]) for policy in policies]
    summary = [sentence for entry in decisions for sentence in _sentences(entry)]
    summary += [f"Their numbers differ by {difference / rows:.3g} on average."] if rows and not labels else []
    summary += [f"The shadow could not answer {counted(failed, 'row')} that the live version did."] * bool(failed)
    return ShadowReport(
        live=str(live),
        shadow=str(lookup.ref_of(shadow)),
        since=since,
        summary=summary,
        rows=rows,
        failed_rows=failed,
        decisions=decisions,
        agreement=agreed / labels if labels else None,
        mean_difference=difference / rows if rows else None,
    )


def _agreement(policy: str | None, counts: _Pairs) -> DecisionAgreement:
    pairs = [(pair[0], pair[1], rows) for pair, rows in counts.items() if pair]
    names = dict.fromkeys(choice.name for choice in sorted({choice for pair in counts for choice in pair}))
    table = {own: dict.fromkeys(names, 0) for own in names}
    for own, shadows, rows in pairs:
        table[own.name][shadows.name] += rows
    bands = [
        BandAgreement(
            name=name, live=sum(row.values()), shadow=sum(other[name] for other in table.values()), both=row[name]
        )
        for name, row in table.items()
    ]
    n_rows = sum(band.live for band in bands)
    return DecisionAgreement(
        policy=policy,
        rows=n_rows,
        undecided_rows=counts[()],
        flagged_rows=sum(rows for own, shadows, rows in pairs if own.rank or shadows.rank),
        differing_rows=n_rows - sum(band.both for band in bands),
        bands=bands,
        pairs=table,
    )


def _sentences(entry: DecisionAgreement) -> list[str]:
    opening = f"Under {entry.policy} they decide differently" if entry.policy else "Their labels differ"
    among = f"the {counted(entry.flagged_rows, 'row')} that either flags, out of " * (entry.flagged_rows < entry.rows)
    sentences = [f"{opening} on {entry.differing_rows:,} of {among}{counted(entry.rows, 'row')}."] * bool(entry.rows)
    sentences += [
        f"The live version gives {quoted(band.name)} to {counted(band.live, 'row')}, the shadow to {band.shadow:,}, "
        f"and both to {band.both:,}."
        for band in (entry.bands if entry.policy and entry.differing_rows else ())
    ]
    unusable = f"The shadow cannot be used with {entry.policy}, which decided {counted(entry.undecided_rows, 'row')}."
    return sentences + [unusable] * bool(entry.undecided_rows)
