"""The exceptions that the client raises."""

from typing import Self

from plaintree.client.resources import Fault, Json

_LISTED_FAULTS = 10


class ClientError(Exception):
    """The base of the client's errors. Its `args` are the lines of its message: the cause, then the remedy.

    `problem` is the service's RFC 9457 problem document, with any fields beyond those that have attributes here. It is
    empty if the service sent none.
    """

    def __init__(
        self, *lines: str, problem: Json | None = None, status: int | None = None, request_id: str | None = None
    ) -> None:
        super().__init__(*lines)
        self.problem, self.status, self.request_id = problem or {}, status, request_id
        self.type: str = self.problem.get("type", "about:blank")
        self.detail: str = self.problem.get("detail") or " ".join(lines)
        self.faults = [Fault(fault) for fault in self.problem.get("errors") or ()]

    @classmethod
    def from_problem(
        cls, problem: Json, *opening: str, status: int | None = None, request_id: str | None = None
    ) -> Self:
        """An error that states the problem's detail and its first faults, unless the detail is the only fault."""
        lines, faults = [*opening, problem["detail"]], problem.get("errors") or []
        for fault in faults[:_LISTED_FAULTS]:
            if faults[1:] or fault["message"].rstrip(".") not in problem["detail"]:
                place = [f"{part} {fault[part]}" for part in ("row", "field") if fault.get(part) is not None]
                lines.append(f"  {', '.join(place)}: {fault['message']}")
        return cls(*lines, problem=problem, status=status, request_id=request_id)

    def __str__(self) -> str:
        return "\n".join(self.args)


class ArgumentError(ClientError, ValueError):
    """An address, key, name or table cannot be used, so nothing was changed."""


class ServiceError(ClientError):
    """The service refused the request, or something other than the service answered."""


class UnreachableError(ClientError):
    """The service gave no answer, or cannot give one for now (502, 503 or 504)."""

    may_have_applied = False
    """True if the request may have taken effect although no answer says so."""


class FitFailedError(ClientError):
    """A fit made a version, but then failed or was cancelled."""

    @property
    def ref(self) -> str:
        return str(self.problem["ref"])
