"""The audit trail as clients see it."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from pydantic import BaseModel, Field

from plaintree_service.http.paging import Page


class Action(StrEnum):
    FIT_SUBMITTED = "fit_submitted"
    MODEL_IMPORTED = "model_imported"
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
    POLICY_CREATED = "policy_created"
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
