from datetime import datetime
from zoneinfo import ZoneInfo


def get_time(time_zone: str = "UTC") -> str:
    """Gives the current time in an IANA time zone, such as Asia/Tokyo."""
    return f"{datetime.now(ZoneInfo(time_zone)):%A, %Y-%m-%d %H:%M} in {time_zone}"
