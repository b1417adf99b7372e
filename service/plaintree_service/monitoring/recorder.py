"""Take what the log and a shadow need of an answer, in the process that works it out. Nothing is scored again."""

import pickle
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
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
from plaintree_service.monitoring.entries import Stamp, entries, whole_responses
from plaintree_service.monitoring.schemas import Log
from plaintree_service.predictions.records import Predicted, Responses
from plaintree_service.predictions.schemas import PredictFileOptions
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
    """Small requests give the log `entries`. A large one gives `packed`: pickled blocks, in memory or in a file."""

    recorder: "Recorder"
    entries: list[Entry]
    packed: Payload | None
    for_shadow: Sequence[ShadowRecords | ShadowFile]


class Recorder(NamedTuple):
    """Where the rows that a version answers go: to a log, to a shadow, or to both."""

    log: Log | None
    shadow: Ref | None

    def of_records(self, predicted: Predicted, responses: Responses, spool: Spool | None) -> Served:
        """`responses` are what the callers get, which are reused if they came from `to_json`."""
        at, log, policy, predictions = time.time_ns() // 1000, self.log, predicted.policy, predicted.predictions
        asked, for_shadow = list(zip(predicted.questions, predicted.spans, strict=True)), []
        if self.shadow:
            outputs, bands, failed = _answered(predictions)
            for_shadow = [
                ShadowRecords(at, own.id, own.body, policy, outputs[span].tobytes(), bands[span], failed)
                for own, span in asked
                if own.rows
            ]
        if not (log and predicted.rows):
            return Served(self, [], None, for_shadow)
        predictor, rows = predicted.loaded.predictor, predicted.rows
        is_large = bool(spool) and (len(rows) > blocks.MAX_ROWS or len(asked[0][0].body) > blocks.MAX_BYTES)
        if not (texts := [response for response in responses if isinstance(response, bytes)]):
            answers = predictor.answers(predictions)
        elif is_large or predicted.options.explain or predictions.encoded.faults or not log.keep_inputs:
            answers = [answer for text in texts for answer in orjson.loads(text)["predictions"]]
        else:
            return Served(self, whole_responses(log, at, predicted, texts), None, for_shadow)
        schema = predictor.model.schema
        parts = chain.from_iterable(
            entries(
                log, Stamp(at, own.id, policy), schema, rows, predictions, answers, range(len(rows))[span], -span.start
            )
            for own, span in asked
        )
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
        return Served(self._recorder, [], self._packed if log else None, [self._for_shadow] if shadow else [])


def _answered(predictions: Predictions) -> tuple[Floats, list[int], tuple[int, ...]]:
    bands = predictions.decisions.bands.tolist() if predictions.decisions else []
    return predictions.outputs, bands, tuple(predictions.encoded.first_faults())


def _packed(parts: Iterable[Entry]) -> Iterator[bytes]:
    return map(pickle.dumps, blocks.pack(parts))
