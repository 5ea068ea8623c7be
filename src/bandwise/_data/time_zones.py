"""Time zones, identified by name so that they can be serialized."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from importlib.util import find_spec
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from bandwise._errors import BandwiseError

_OFFSET_PATTERN = re.compile(r"(?:UTC)?([+-])(\d\d):?(\d\d)")


def get_zone_key(zone: tzinfo | None) -> str:
    """Return the IANA name of a zoneinfo, pytz or dateutil zone, or "" if it has none."""
    key = getattr(zone, "key", None) or getattr(zone, "zone", None)
    return key or str(getattr(zone, "_filename", "")).partition("zoneinfo/")[2]


def get_zone_name(moment: datetime) -> str:
    """Return the IANA name of an aware datetime's zone, or else its offset from UTC."""
    return get_zone_key(moment.tzinfo) or (f"{moment:%z}"[:5] if moment.utcoffset() else "UTC")


def find_zone(name: str) -> tzinfo:
    """Return the zone with a name such as "Europe/Paris", "UTC" or "+01:00"."""
    try:
        if match := _OFFSET_PATTERN.fullmatch(name):
            offset = timedelta(hours=int(match[2]), minutes=int(match[3]))
            return timezone(offset if match[1] == "+" else -offset)
        return UTC if name == "UTC" else ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise BandwiseError(
            f"Unknown time zone {name!r}. Use a name such as 'Europe/Paris', or install tzdata."
        ) from None


def compute_utc_offsets(instants: NDArray[Any], zone: tzinfo) -> NDArray[Any]:
    """Return the offset of `zone` from UTC at each UTC instant, as `timedelta64`."""

    def query_offsets(moments: NDArray[Any]) -> NDArray[Any]:
        minutes, inverse_indices = np.unique(moments.astype("M8[m]"), return_inverse=True)
        offsets = [
            minute.replace(tzinfo=UTC).astimezone(zone).utcoffset()
            if isinstance(minute, datetime)
            else 0
            for minute in minutes.tolist()
        ]
        return np.array(offsets, "m8[s]")[inverse_indices]

    # Query once for each day, and for each minute only on days when the offset changes.
    flat_instants = instants.reshape(-1)
    days = flat_instants.astype("M8[D]")
    offsets = query_offsets(days)
    is_transition_day = offsets != query_offsets(days + np.timedelta64(1, "D"))
    offsets[is_transition_day] = query_offsets(flat_instants[is_transition_day])
    return offsets.reshape(instants.shape)


def to_local_time(instants: NDArray[Any], zone_name: str) -> NDArray[Any]:
    """Convert UTC instants to the zone's wall-clock time."""
    return instants + compute_utc_offsets(instants, find_zone(zone_name))


def to_aware_datetimes(instants: NDArray[Any], zone_name: str, *, is_local: bool) -> NDArray[Any]:
    """Return an object array of datetimes in the zone, with None for NaT.

    `instants` are wall-clock times if `is_local`, and otherwise in UTC. Nanoseconds are truncated
    to microseconds unless pandas is installed.
    """
    zone, flat_instants = find_zone(zone_name), instants.reshape(-1)
    moments = np.full(flat_instants.shape, None)
    if flat_instants.dtype == "M8[ns]" and not is_local and find_spec("pandas"):
        import pandas as pd

        is_valid = ~np.isnat(flat_instants)
        index = pd.DatetimeIndex(flat_instants[is_valid], tz=UTC)
        moments[is_valid] = index.tz_convert(zone).astype(object)
        return moments.reshape(instants.shape)
    flat_instants = flat_instants.astype("M8[us]")
    # The range of `datetime`, less one day at each end for the offset.
    earliest, latest = np.datetime64("0001-01-02"), np.datetime64("9999-12-31")
    is_valid = (flat_instants > earliest) & (flat_instants < latest)
    moments[is_valid] = [
        moment.replace(tzinfo=zone) if is_local else moment.replace(tzinfo=UTC).astimezone(zone)
        for moment in flat_instants[is_valid].tolist()
    ]
    return moments.reshape(instants.shape)
