"""Checking and running analyses and evaluations, in child processes."""

from pathlib import Path
from typing import Any, NamedTuple

from plaintree import analysis
from plaintree.explain.report import evaluate
from plaintree.files.read import read_file
from plaintree.fitting import FitSpec
from plaintree.predict.policy import Policy
from plaintree.table.limits import Limits
from plaintree.table.table import Table, from_records
from plaintree_service.analyses.schemas import EvaluationFileOptions, EvaluationRequest
from plaintree_service.http.bodies import parse
from plaintree_service.models.packing import ModelSource, unpack
from plaintree_service.runtime.child import Parent
from plaintree_service.runtime.runner import progress_reporter


class PolicyNamed(NamedTuple):
    ref: str


def check(_: Parent, table: Path, fit_spec: dict[str, Any], spec: dict[str, Any], limits: Limits) -> None:
    analysis.check(
        Table.load(table), FitSpec.model_validate(fit_spec), analysis.AnalysisSpec.model_validate(spec), limits
    )


def analyse(
    parent: Parent, document: bytes, table: Path, fit_spec: dict[str, Any], spec: dict[str, Any], limits: Limits
) -> analysis.Findings:
    model, request = unpack(document), analysis.AnalysisSpec.model_validate(spec)
    return analysis.analyse(
        model, Table.load(table), FitSpec.model_validate(fit_spec), request, limits, progress_reporter(parent)
    )


def evaluate_request(parent: Parent, source: ModelSource, body: Path, limits: Limits) -> str:
    """Asks its parent for the path of a copy of the stored table and for the policy, if the request names them."""
    request = parse(EvaluationRequest, body.read_bytes())
    table = Table.load(parent.ask(request.dataset)) if request.rows is None else from_records(request.rows, limits)
    return evaluate(
        unpack(source), table, request, request.earlier_rows(parent.ask), _policy(parent, request.policy)
    ).model_dump_json()


def evaluate_file(
    parent: Parent, source: ModelSource, file: Path, options: EvaluationFileOptions, limits: Limits
) -> str:
    model = unpack(source)
    table = read_file(file, options.read, limits, model.schema)
    return evaluate(
        model, table, options, options.earlier_rows(parent.ask), _policy(parent, options.policy)
    ).model_dump_json()


def _policy(parent: Parent, ref: str | None) -> Policy | None:
    return None if ref is None else parent.ask(PolicyNamed(ref)).policy
