"""Objects that have been followed already, so that a correction costs only the object that it corrects."""

import threading
from collections import OrderedDict
from collections.abc import Mapping

from streamtrack.following.one_object import Followed

#: The memory that the remembered objects of one process may take, and what one takes beside its compressed bits.
MOST_BYTES = 32 * 2**20
BYTES_PER_PATCH = 1000


class Memo:
    """The objects that were used last, by a digest of all that decides them. Thread-safe."""

    def __init__(self) -> None:
        self._objects: OrderedDict[str, Followed] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()

    def get(self, key: str) -> Followed | None:
        with self._lock:
            return self._objects.get(key)

    def update(self, objects: Mapping[str, Followed]) -> None:
        with self._lock:
            for key, followed in objects.items():
                self._bytes += 0 if key in self._objects else _size(followed)
                self._objects[key] = followed
                self._objects.move_to_end(key)
            while self._bytes > MOST_BYTES:
                self._bytes -= _size(self._objects.popitem(last=False)[1])

    def clear(self) -> None:
        with self._lock:
            self._objects.clear()
            self._bytes = 0


def _size(followed: Followed) -> int:
    return sum(BYTES_PER_PATCH + len(patch.bits) for patch in followed.mask.blocks.values())


MEMO = Memo()
