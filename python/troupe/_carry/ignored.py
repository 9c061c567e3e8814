"""What a script has given to troupe.ignore."""

import weakref
from collections.abc import Iterable


class Ignored:
    """Holds the ids of objects, and the names of variables."""

    def __init__(self) -> None:
        self.names: set[str] = set()
        # The names of some objects' attributes, by the id of each.
        self.fields: dict[int, tuple[str, ...]] = {}
        self._objects: dict[int, object] = {}
        self._more: set[int] = set()
        self._holders: list[object] = []

    def add(self, value: object) -> None:
        identity = id(value)
        try:
            # One that each step makes anew should not live on.
            self._objects[identity] = weakref.ref(value, lambda _: self._objects.pop(identity, None))
        except TypeError:
            self._objects[identity] = value

    def add_fields(self, value: object, names: Iterable[str]) -> None:
        self.fields[id(value)] = (*self.fields.get(id(value), ()), *names)
        self._holders.append(value)

    def along_with(self, others: Iterable[object]) -> "Ignored":
        """It sees what is added to this one later, too."""
        wider = Ignored()
        wider._objects, wider._more = self._objects, self._more | set(map(id, others))
        return wider

    def __contains__(self, identity: object) -> bool:
        return identity in self._objects or identity in self._more
