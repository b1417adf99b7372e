"""Counts for Prometheus, kept as plain numbers.

The client library takes a lock for every observation and has no call for many at once, which would cost a prediction
a tenth of its time. So it only writes the text, and the workers of one service share their counts through files.
"""

import asyncio
import os
from bisect import bisect_left
from collections import defaultdict
from enum import StrEnum
from pathlib import Path
from uuid import uuid4

import orjson

FOLDER_VARIABLE = "_PLAINTREE_METERS"
"""How the supervisor tells its workers where to keep those files."""
BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 60)

Series = tuple[str, ...]
"""A `Measure`, then the values of its labels."""


class Measure(StrEnum):
    REQUESTS = "plaintree_request_seconds"
    PREDICTIONS = "plaintree_predicted_rows"
    UNRECORDED = "plaintree_unrecorded_requests"


class MetricsBuffer:
    def __init__(self) -> None:
        self._values: defaultdict[Series, list[float]] = defaultdict(lambda: [0] * (len(BUCKETS) + 2))
        """For each series, the count in each bucket and above the last, then the sum."""
        folder = os.environ.get(FOLDER_VARIABLE)
        self._file = Path(folder, f"{uuid4().hex}.json") if folder else None

    def count(self, *series: str, by: float = 1) -> None:
        self._values[series][-1] += by

    def observe(self, series: Series, seconds: float) -> None:
        values = self._values[series]
        values[bisect_left(BUCKETS, seconds)] += 1
        values[-1] += seconds

    async def keep_shared(self) -> None:
        await asyncio.sleep(1)
        self._share()

    def totals(self) -> dict[Series, list[float]]:
        """Over all workers. The file of one that has died stays, so that no counter ever falls."""
        if not self._file:
            return self._values
        self._share()
        totals: dict[Series, list[float]] = {}
        for file in self._file.parent.glob("*.json"):
            for series, values in orjson.loads(file.read_bytes()):
                earlier = totals.get(tuple(series), [0] * len(values))
                totals[tuple(series)] = [a + b for a, b in zip(earlier, values, strict=True)]
        return totals

    def _share(self) -> None:
        if self._file:
            draft = self._file.with_suffix(".draft")
            draft.write_bytes(orjson.dumps(list(self._values.items())))
            draft.replace(self._file)
