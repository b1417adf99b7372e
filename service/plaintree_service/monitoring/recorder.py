"""Take what the log and a shadow need of an answer, in the process that works it out. Nothing is scored again."""

import pickle
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from plaintree.arrays import Floats
from plaintree.explain.predictor import Predictor
from plaintree.predict.engine import Predictions
from plaintree.table.table import Table
from plaintree_service.http.refs import Ref
from plaintree_service.monitoring import blocks
from plaintree_service.monitoring.blocks import Entry
from plaintree_service.monitoring.entries import Stamp, entries, whole_response
from plaintree_service.monitoring.schemas import Log
from plaintree_service.predictions.schemas import PredictFileOptions
from plaintree_service.predictions.tasks import PredictedRequest
from plaintree_service.runtime.scratch import Payload, Spool


class ShadowRecords(NamedTuple):
    """What a shadow needs of a request. It holds bytes, which are small and quick to send to a child."""

    at: int
    prediction_id: str
    request: bytes
    policy: str | None
    outputs: bytes
    """The floats of the live version's `Predictions.outputs`."""
    bands: list[int]
    """Its decisions, if there is a policy."""
    failed: tuple[int, ...]
    """The rows that got an error."""


class ShadowFile(NamedTuple):
    """The same for a file."""

    at: int
    prediction_id: str
    policy: str | None
    file: Path
    answered: Path
    """For each of the file's `slices`, a pickle of its outputs, its bands and its failed rows."""
    options: PredictFileOptions


class Served(NamedTuple):
    """A small request gives the log `entries`. A large one gives `packed`: pickled blocks, in memory or in a file."""

    recorder: "Recorder"
    entries: list[Entry]
    packed: Payload | None
    for_shadow: ShadowRecords | ShadowFile | None


class Recorder(NamedTuple):
    """Where the rows that a version answers go: to a log, to a shadow, or to both."""

    log: Log | None
    shadow: Ref | None

    def of_records(self, predicted: PredictedRequest, body: bytes, response: object, spool: Spool | None) -> Served:
        """`response` is what the caller gets, which is reused if it came from `to_json`."""
        at, log, request, predictions = time.time_ns() // 1000, self.log, predicted.request, predicted.predictions
        rows, for_shadow = request.rows, None
        if self.shadow and rows:
            outputs, bands, failed = _answered(predictions)
            for_shadow = ShadowRecords(at, predicted.id, body, predicted.policy, outputs.tobytes(), bands, failed)
        if not (log and rows):
            return Served(self, [], None, for_shadow)
        stamp, schema = Stamp(at, predicted.id, predicted.policy), predicted.loaded.predictor.model.schema
        is_large = len(rows) > blocks.MAX_ROWS or len(body) > blocks.MAX_BYTES
        if not isinstance(response, bytes):
            answers = predicted.loaded.predictor.answers(predictions)
        elif is_large or request.explain or predictions.encoded.faults or not log.keep_inputs:
            answers = orjson.loads(response)["predictions"]
        else:
            return Served(self, [whole_response(log, stamp, schema, rows, predictions, response)], None, for_shadow)
        parts = entries(log, stamp, schema, rows, predictions, answers, range(len(rows)), 0)
        if spool and is_large:
            return Served(self, [], spool.hold(b"".join(_packed(parts))), for_shadow)
        return Served(self, list(parts), None, for_shadow)

    def of_file(
        self, answer_id: str, predictor: Predictor, file: Path, options: PredictFileOptions, policy: str | None
    ) -> "FileRecorder":
        return FileRecorder(self, Stamp(time.time_ns() // 1000, answer_id, policy), predictor, file, options)


class FileRecorder:
    """Streams to files beside the upload, since a bad row at its very end means that none was served."""

    def __init__(
        self, recorder: Recorder, stamp: Stamp, predictor: Predictor, file: Path, options: PredictFileOptions
    ) -> None:
        self._recorder, self._stamp, self._predictor, self._n_rows = recorder, stamp, predictor, 0
        self._packed = file.with_name("logged")
        self._for_shadow = ShadowFile(*stamp, file, file.with_name("answered"), options)

    def add(self, part: Table, predictions: Predictions, reasons: list[Any]) -> None:
        if log := self._recorder.log:
            answers = self._predictor.answers(predictions, reasons=reasons)
            schema = self._predictor.model.schema
            parts = entries(log, self._stamp, schema, part, predictions, answers, range(part.n_rows), self._n_rows)
            with self._packed.open("ab") as packed:
                packed.writelines(_packed(parts))
        if self._recorder.shadow:
            with self._for_shadow.answered.open("ab") as answered:
                pickle.dump(_answered(predictions), answered)
        self._n_rows += part.n_rows

    def served(self) -> Served:
        log, shadow = self._recorder.log, self._recorder.shadow
        return Served(self._recorder, [], self._packed if log else None, self._for_shadow if shadow else None)


def _answered(predictions: Predictions) -> tuple[Floats, list[int], tuple[int, ...]]:
    bands = predictions.decisions.bands.tolist() if predictions.decisions else []
    return predictions.outputs, bands, tuple(predictions.encoded.first_faults())


def _packed(parts: Iterable[Entry]) -> Iterator[bytes]:
    return map(pickle.dumps, blocks.pack(parts))
