"""Remembers how all that the data reads stood when its pass opened, so that the pass can be opened again alike."""

import contextlib
import copy
from collections.abc import Callable, Container, Iterator
from typing import Any

from .._state.decode import Loader
from .._state.encode import Node, Saver
from .._state.originals import Originals
from .._state.tensors import Copies, TensorSource
from .arrays import MOST_COPIED, ArrayShelf, FirstElements, has_elements, place_of
from .baseline import Baseline, Rules
from .image import Applier, Image, Terms, places_of, take_look
from .ownership import leave_data_alone
from .scopes import Given


class PassMemory:
    def __init__(
        self, data: object, restores_itself: bool, name: str, closed: Container[int], shelf: ArrayShelf, most_bytes: int
    ) -> None:
        self._data, self._restores_itself, self._closed = data, restores_itself, closed
        self._terms = Terms(name, most_bytes)
        self._baseline = self._walk(shelf.record)
        for known in self._baseline.known.values():
            if known.elements is not None:
                known.elements.is_needed_again = True
        self._opening: tuple[Image, dict[str, Any]] | None = None
        # What it held then that cannot be saved.
        self._lingering: list[object] = []

    def for_another_moment(self, name: str) -> "PassMemory":
        twin = copy.copy(self)
        vars(twin).update(_terms=Terms(name, self._terms.most_bytes), _opening=None)
        return twin

    @property
    def has_opening(self) -> bool:
        return self._opening is not None

    def forget_opening(self) -> None:
        self._opening = None

    def note_opening(self) -> None:
        saver = _blank_saver()
        look = take_look(self._baseline, saver, self._terms)
        image: Image = {"changes": look.changes, "gaps": [one.as_gap("", "") for one in look.leftovers]}
        self._opening = image, {name: one.detach().to("cpu", copy=True) for name, one in saver.tensors.items()}
        self._lingering = [one.fault.culprit for one in look.leftovers]

    def had_at_opening(self, value: object) -> bool:
        return any(value is one for one in self._lingering)

    def save(self, saver: Saver) -> Node:
        if self._opening is None:
            return None
        image, tensors = self._opening
        saver.tensors.update(tensors)
        return {"image": image, "tensors": list(tensors)}

    def restore(self, node: Node, source: TensorSource) -> None:
        self._opening = node and (node["image"], {name: source.read(name) for name in node["tensors"]})
        self._lingering = []

    def look_at_arrays(self) -> None:
        """Before `as_when_opened`, unless a checkpoint has just been restored."""
        for known in self._baseline.known.values():
            if known.elements is not None:
                known.elements.look()

    @contextlib.contextmanager
    def as_at_first(self) -> Iterator[None]:
        self.look_at_arrays()
        with self.unchanged(self._changed_arrays()):
            self._baseline.reset(looks=False)
            yield

    @contextlib.contextmanager
    def as_when_opened(self, start_workers: Callable[[], None]) -> Iterator[Callable[[], None]]:
        """Workers that outlive a pass are started under the baseline, as they first were.

        What this gives brings back all that the block has not changed so far, which is what the loop had changed.
        """
        if self._opening is None:
            # A checkpoint of 0.1.0 does not say.
            self.note_opening()
            yield lambda: None
            return
        image, tensors = self._opening
        found = (self._baseline.find(change["path"]) for change in image["changes"])
        overwritten = {id(known.value) for known in found if known} | self._changed_arrays()
        with self.unchanged(overwritten) as now:
            self._baseline.reset(places_of(image["gaps"], self._baseline), looks=False)
            start_workers()
            Applier(self._baseline, Loader(Originals(), Copies(tensors))).apply(image["changes"])
            then = self._walk(lambda array: self._record(array, overwritten))

            def catch_up() -> None:
                now.reset(then.changed_places())

            yield catch_up

    @contextlib.contextmanager
    def unchanged(self, overwritten: Container[int] = ()) -> Iterator[Baseline]:
        """Undoes what the block does, but for what the open pass needs, such as its iterator."""
        now = self._walk(lambda array: self._record(array, overwritten))
        yield now
        leftovers = take_look(now, _blank_saver(), self._terms).leftovers
        now.reset({(id(one.holder.value), one.field) for one in leftovers if one.fault.culprit is not None})

    def _changed_arrays(self) -> set[int]:
        return {key for key, known in self._baseline.known.items() if known.elements and known.elements.has_changed}

    @staticmethod
    def _record(array: Any, overwritten: Container[int]) -> FirstElements | None:
        """A large one that no pass has changed is not read at all."""
        is_at_stake = has_elements(array) and (id(array) in overwritten or place_of(array)[1] <= MOST_COPIED)
        return FirstElements(array, is_copied=True) if is_at_stake else None

    def _walk(self, record: Callable[[Any], FirstElements | None]) -> Baseline:
        baseline = Baseline([Given({"data": self._data})], Rules(record, self._closed, follows_globals=True))
        if self._restores_itself:
            leave_data_alone(baseline, self._data)
        return baseline


def _blank_saver() -> Saver:
    originals = Originals()
    originals.is_open = False
    return Saver(originals)
