"""What a script tells troupe above its loop."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from .._carry.ignored import Ignored
from .scorers import Scorer

if TYPE_CHECKING:
    from .._data_position.cycle import Cycle


@dataclass
class Declarations:
    # In order of definition.
    scorers: dict[str, Scorer] = field(default_factory=dict)
    cycles: "list[Cycle[Any]]" = field(default_factory=list)
    ignored: Ignored = field(default_factory=Ignored)
