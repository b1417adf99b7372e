"""The audit trail in the database. It names things, and holds nothing of their contents."""

from sqlalchemy import Connection, insert, select

from plaintree_service.audit.schemas import Action, AuditEvent, AuditPage
from plaintree_service.database.tables import audit_events, now
from plaintree_service.http.access import caller
from plaintree_service.http.paging import Pagination


def record(connection: Connection, action: Action, subject: str, **details: object) -> None:
    """Call this in the transaction that makes the change, so that neither is stored without the other."""
    event = {"at": now(), "action": action.value, "subject": subject, "details": details}
    connection.execute(insert(audit_events), event | caller.get()._asdict())


def page(connection: Connection, paging: Pagination, /, **filters: str | None) -> AuditPage:
    query = select(audit_events).filter_by(**{name: value for name, value in filters.items() if value})
    rows, total = paging.read(connection, query.order_by(audit_events.c.id.desc()))
    return AuditPage(total=total, events=[AuditEvent.model_validate(row) for row in rows])
