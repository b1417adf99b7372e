"""Write moments, which are whole seconds from 1970 in UTC, as ISO 8601 text in a time zone."""

from datetime import datetime, timedelta, tzinfo

import numpy as np

from plaintree.arrays import Ints
from plaintree.table.dates import DAY
from plaintree.table.schema import DATE_RANGE

FIRST_MOMENT, LAST_MOMENT = (DATE_RANGE[0] + 2) * DAY, (DATE_RANGE[1] - 1) * DAY
"""Between these, a moment's whole day lies in the years 1 to 9999 in every zone."""
CLOCK_LENGTH = len("2024-01-31T09:30:00")
"""The offset follows."""
_EPOCH = datetime(1970, 1, 1)
_FEW = 100
"""Up to here writing each is quicker than working on arrays."""


def timestamps(moments: Ints, zone: tzinfo | None) -> list[str]:
    """Each with the offset that the zone has at that moment. Without a zone they are in UTC, and have none."""
    if len(moments) <= _FEW:
        if zone is None:
            return [(_EPOCH + timedelta(0, moment)).isoformat() for moment in moments.tolist()]
        return [datetime.fromtimestamp(moment, zone).isoformat() for moment in moments.tolist()]
    if zone is None:
        return list(moments.astype("M8[s]").astype(f"U{CLOCK_LENGTH}").tolist())
    days, day_of = np.unique(moments // DAY, return_inverse=True)
    firsts, lasts = ([datetime.fromtimestamp(day * DAY + at, zone) for day in days.tolist()] for at in (0, DAY - 1))
    offsets = np.array([first.utcoffset() for first in firsts], "m8[s]")
    endings = np.array([first.isoformat()[CLOCK_LENGTH:] for first in firsts])
    clocks = (moments.astype("M8[s]") + offsets[day_of]).astype(f"U{CLOCK_LENGTH}")
    texts: list[str] = np.strings.add(clocks, endings[day_of]).tolist()
    clocks_change = offsets != np.array([last.utcoffset() for last in lasts], "m8[s]")
    for at in np.flatnonzero(clocks_change[day_of]).tolist():
        texts[at] = datetime.fromtimestamp(int(moments[at]), zone).isoformat()
    return texts
