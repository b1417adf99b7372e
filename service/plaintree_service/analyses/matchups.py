"""Compare two stored versions on a labelled table. The tasks run in a child process."""

from pathlib import Path
from typing import Annotated, NamedTuple, TypeAlias

from fastapi import APIRouter, Depends, Query, Request, Response

from plaintree.assess.matchup import Rival
from plaintree.errors import InputError
from plaintree.explain.matchup import Matchup, matchup
from plaintree.files.read import read_file
from plaintree.table.limits import Limits
from plaintree.table.table import Table, from_records
from plaintree_service.analyses.routes import EvaluationForm
from plaintree_service.analyses.schemas import MatchupFileOptions, MatchupRequest
from plaintree_service.datasets import store as datasets
from plaintree_service.http.bodies import EACH_FIELD_ONCE, MULTIPART, parse, save_body
from plaintree_service.http.examples import EXAMPLE_MODEL
from plaintree_service.http.openapi import error_responses, json_body
from plaintree_service.http.refs import MODEL_HEADER, PathRef, Ref
from plaintree_service.models import lookup
from plaintree_service.models.cache import ModelLoaderDep
from plaintree_service.models.packing import ModelSource, unpack
from plaintree_service.models.store import training_table
from plaintree_service.runtime.child import Parent
from plaintree_service.runtime.state import StateDep, TempFolder

router = APIRouter(tags=["analyses"], responses=error_responses(400, 404, 409, 413))


class _Version(NamedTuple):
    ref: str
    source: ModelSource
    dataset: str | None

    def rival(self, parent: Parent) -> Rival:
        return Rival(self.ref, unpack(self.source), Table.load(parent.ask(self.dataset)) if self.dataset else None)


async def _versions(
    ref: PathRef,
    state: StateDep,
    models: ModelLoaderDep,
    against: Annotated[
        str | None,
        Query(
            description="The other version, of any model. By default this model's live one.",
            examples=[f"{EXAMPLE_MODEL}@2"],
        ),
    ] = None,
) -> list[_Version]:
    versions = []
    for named in (ref, Ref.parse(against or ref.name)):
        version = lookup.ref_of(await state.database.read(lookup.find_ready, named))
        loaded = await models.get_for_child(str(version))
        versions.append(_Version(loaded.ref, loaded.source, await state.database.read(training_table, version)))
    if versions[0].ref == versions[1].ref:
        raise InputError.about("against", f"Both are {versions[0].ref}. Name another version in `against`.")
    return versions


_Versions: TypeAlias = Annotated[list[_Version], Depends(_versions)]


@router.post("/models/{ref}/compare", response_model=Matchup, openapi_extra=json_body(MatchupRequest))
async def compare(versions: _Versions, request: Request, state: StateDep, folder: TempFolder) -> Response:
    """This version against another, on labelled records or a stored table that neither has seen."""
    body, fetch = await save_body(request, folder), datasets.table_fetcher(state.database, folder)
    report = await state.pool.run(_compare_request, versions, body, state.settings.limits, listener=fetch)
    return Response(report, media_type="application/json", headers={MODEL_HEADER: versions[0].ref})


@router.post("/models/{ref}/compare/file", response_model=Matchup, dependencies=EACH_FIELD_ONCE)
async def compare_file(
    versions: _Versions, form: Annotated[EvaluationForm, MULTIPART], state: StateDep, folder: TempFolder
) -> Response:
    """This version against another, on a labelled file that neither has seen."""
    options = await state.parse_options(MatchupFileOptions, form.options)
    file, fetch = await form.save(folder), datasets.table_fetcher(state.database, folder)
    report = await state.pool.run(_compare_file, versions, file, options, state.settings.limits, listener=fetch)
    return Response(report, media_type="application/json", headers={MODEL_HEADER: versions[0].ref})


def _compare_request(parent: Parent, versions: list[_Version], body: Path, limits: Limits) -> str:
    request, (own, other) = parse(MatchupRequest, body.read_bytes()), (version.rival(parent) for version in versions)
    table = Table.load(parent.ask(request.dataset)) if request.rows is None else from_records(request.rows, limits)
    return matchup(own, other, table, request, request.earlier_rows(parent.ask)).model_dump_json()


def _compare_file(
    parent: Parent, versions: list[_Version], file: Path, options: MatchupFileOptions, limits: Limits
) -> str:
    own, other = (version.rival(parent) for version in versions)
    table = read_file(file, options.read, limits, (own if own.model.schema.file else other).model.schema)
    return matchup(own, other, table, options, options.earlier_rows(parent.ask)).model_dump_json()
