"""The audit trail: its events, and their rows in the database. An event has names and ids, never users' data."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from pydantic import BaseModel, Field
from sqlalchemy import Connection, insert, select

from plaintree_service.database.tables import audit_events, now
from plaintree_service.http.access import caller
from plaintree_service.http.paging import Page, Pagination


class Action(StrEnum):
    FIT_SUBMITTED = "fit_submitted"
    EDIT_SUBMITTED = "edit_submitted"
    MODEL_IMPORTED = "model_imported"
    MODEL_RECALIBRATED = "model_recalibrated"
    MODEL_READY = "model_ready"
    FIT_FAILED = "fit_failed"
    FIT_CANCELLED = "fit_cancelled"
    MODEL_DELETED = "model_deleted"
    ALIAS_MOVED = "alias_moved"
    ALIAS_REMOVED = "alias_removed"
    DATASET_CREATED = "dataset_created"
    DATASET_DELETED = "dataset_deleted"
    LOG_SET = "log_set"
    LOG_DELETED = "log_deleted"
    REFERENCE_SET = "reference_set"
    REFERENCE_REMOVED = "reference_removed"
    POLICY_CREATED = "policy_created"
    POLICY_RETIRED = "policy_retired"
    KEY_CREATED = "key_created"
    KEY_REVOKED = "key_revoked"


class AuditEvent(BaseModel):
    id: int
    at: datetime
    actor: str = Field(
        description="The name of a key; `(administrator)` for PLAINTREE_API_KEY; `(local)` without a key; "
        "or `(service)` for what follows from an earlier request, such as the end of a fit."
    )
    action: Action
    subject: str = Field(description="The name of a model, policy or key, or the id of a dataset.", examples=["churn"])
    details: dict[str, Any] = Field(examples=[{"alias": "live", "version": 3, "previous": 2, "cause": "request"}])
    request_id: str | None


class AuditPage(Page):
    events: list[AuditEvent]


def record_event(connection: Connection, action: Action, subject: str, **details: object) -> None:
    """Call this in the transaction that makes the change, so that neither is stored without the other."""
    event = {"at": now(), "action": action.value, "subject": subject, "details": details}
    sender = caller.get()
    connection.execute(insert(audit_events), event | {"actor": sender.actor, "request_id": sender.request_id})


def page(connection: Connection, paging: Pagination, /, **filters: str | None) -> AuditPage:
    query = select(audit_events).filter_by(**{name: value for name, value in filters.items() if value})
    rows, total = paging.read(connection, query.order_by(audit_events.c.id.desc()))
    return AuditPage(total=total, events=[AuditEvent.model_validate(row) for row in rows])
