"""Drift as Prometheus gauges. They describe the whole database, so every process gives the same and none is summed."""

import asyncio
import contextvars
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Annotated, NamedTuple

from prometheus_client.core import GaugeMetricFamily, Metric

from plaintree.assess.traffic import MIN_ROWS
from plaintree.errors import InputError
from plaintree_service.database.engine import CONNECTION_ERRORS
from plaintree_service.http.errors import ApiError, logger
from plaintree_service.http.refs import Ref
from plaintree_service.models.cache import ModelLoader
from plaintree_service.monitoring import drift, store
from plaintree_service.runtime.child import Parent
from plaintree_service.runtime.pool import ProcessDied, TaskFailed
from plaintree_service.runtime.state import AppState, instance_of

_WAIT_SECONDS = 4  # Prometheus gives up on a scrape after ten
_MAX_FEATURES = 50
_GAUGES = {
    "drifted": ("1 if a version's latest rows differ from training.", ()),
    "drift_not_checked": ("1 if a version's drift cannot be checked in full.", ()),
    "drift_rows": ("How many of a version's latest rows were judged.", ()),
    "drift_psi": ("The population stability index of a feature or a score.", ("kind", "name")),
    "drift_alarm": ("1 if a feature, a score, a policy's band or the coverage has drifted.", ("kind", "name")),
    "drift_band_share": ("The share of the latest rows that a policy's band took.", ("policy", "band")),
    "interval_coverage": ("The share of outcomes that the served intervals of a level held.", ("level",)),
}


class Sample(NamedTuple):
    gauge: str
    value: float
    labels: tuple[str, ...] = ()


class DriftGauges:
    """A scrape has the versions with new traffic judged in a child. If that is slow, it gets the last results."""

    def __init__(self, state: AppState, models: ModelLoader) -> None:
        self._state, self._models = state, models
        self._judged: dict[Ref, tuple[object, list[Sample]]] = {}
        self._judging: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            yield
        finally:
            if self._judging and self._judging.cancel():
                await asyncio.wait([self._judging])

    async def refresh(self) -> None:
        if not self._judging or self._judging.done():  # In a context of its own, since it outlasts the request.
            self._judging = asyncio.create_task(self._judge_changed(), context=contextvars.Context())
        await asyncio.wait([self._judging], timeout=_WAIT_SECONDS)

    def collect(self) -> Iterable[Metric]:
        gauges = {
            name: GaugeMetricFamily(f"plaintree_{name}", text, labels=["model", "version", *labels])
            for name, (text, labels) in _GAUGES.items()
        }
        for version, (_, samples) in self._judged.items():
            for gauge, value, labels in samples:
                gauges[gauge].add_metric([version.name, str(version.label), *labels], value)
        return gauges.values()

    async def _judge_changed(self) -> None:
        with suppress(*CONNECTION_ERRORS):
            stamps = await self._state.database.read(store.watched_versions)
            self._judged = {version: own for version, own in self._judged.items() if version in stamps}
            for version, stamp in stamps.items():
                if version not in self._judged or self._judged[version][0] != stamp:
                    with suppress(ApiError):  # The lane is full, or the version is gone. The next scrape will see.
                        self._judged[version] = stamp, await self._judge(version)

    async def _judge(self, version: Ref) -> list[Sample]:
        state = self._state
        try:
            async with state.scratch.folder() as folder:
                arguments = state.settings.database_url, version, folder
                return await state.pool.run(_samples, *arguments, listener=self._models.source)
        except (InputError, ProcessDied, TaskFailed) as error:
            logger.warning("The drift of %s could not be worked out: %s", version, type(error).__name__)
            return [Sample("drift_not_checked", 1)]


DriftGaugesDep = Annotated[DriftGauges, instance_of(DriftGauges)]


def _samples(parent: Parent, url: str, version: Ref, folder: Path) -> list[Sample]:
    found, coverage = drift.of_latest_rows(parent, url, version, store.start_of_hour(store.KEPT_HOURS), folder)
    is_lacking, latest = any(warning.code == "not_checked" for warning in found.warnings), found.latest
    samples = [Sample("drift_not_checked", is_lacking), Sample("drift_rows", latest.rows if latest else 0)]
    if coverage and coverage.quantiles:
        samples.append(Sample("drift_alarm", coverage.slipped, ("coverage", "the coverage")))
        samples += [Sample("interval_coverage", own.covered.value, (str(own.level),)) for own in coverage.intervals]
    has_slipped = bool(coverage and coverage.slipped)
    if not latest or latest.rows < MIN_ROWS:
        return samples + [Sample("drifted", 1)] * has_slipped
    if latest.drifted or has_slipped or not is_lacking:  # 0 would be an all-clear.
        samples.append(Sample("drifted", latest.drifted or has_slipped))
    entries = [(("feature", own.feature), own.psi, own.drifted) for own in latest.features[:_MAX_FEATURES]]
    for labels, psi, drifted in [*entries, *((("score", own.name), own.psi, own.drifted) for own in latest.scores)]:
        if psi is not None:
            samples.append(Sample("drift_psi", psi, labels))
        if psi is not None or drifted:
            samples.append(Sample("drift_alarm", drifted, labels))
    for band in latest.bands:
        samples.append(Sample("drift_band_share", band.share or 0, (band.policy, band.name)))
        if band.training_share is not None:
            samples.append(Sample("drift_alarm", band.drifted, ("band", f"{band.name} of {band.policy}")))
    if any(rule.drifted for rule in latest.rules):
        samples.append(Sample("drift_alarm", 1, ("rules", "the rules")))
    return samples
