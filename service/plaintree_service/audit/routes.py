"""Read the audit trail."""

from typing import Annotated

from fastapi import APIRouter, Query

from plaintree_service.audit import trail
from plaintree_service.audit.trail import Action, AuditPage
from plaintree_service.http.paging import PaginationDep
from plaintree_service.runtime.state import StateDep

router = APIRouter(tags=["audit"])
_Filter = Annotated[str | None, Query(pattern=r"^[ -~]*$", max_length=100)]


@router.get("/audit")
async def list_audit_events(
    paging: PaginationDep, state: StateDep, subject: _Filter = None, actor: _Filter = None, action: Action | None = None
) -> AuditPage:
    """Fits, promotions, deletions and changes of keys, newest first. No route changes or removes an event."""
    return await state.database.read(trail.page, paging, subject=subject, actor=actor, action=action)
