"""A map that forgets, so that memory does not grow with the length of a run."""

from time import monotonic
from typing import Generic, TypeVar

T = TypeVar("T")
# Far longer than any timeout of the gateway or the clients.
KEPT_FOR = 150


class Recent(Generic[T]):
    """Keeps an entry for at least `KEPT_FOR` seconds after its last use."""

    def __init__(self) -> None:
        self.new: dict[str, T] = {}
        self.old: dict[str, T] = {}
        self.since = monotonic()

    def __setitem__(self, key: str, value: T) -> None:
        if monotonic() > self.since + KEPT_FOR:
            self.old, self.new, self.since = self.new, {}, monotonic()
        self.new[key] = value

    def __getitem__(self, key: str) -> T:
        if key not in self.new:
            self[key] = self.old[key]
        return self.new[key]

    def __contains__(self, key: str) -> bool:
        return key in self.new or key in self.old
