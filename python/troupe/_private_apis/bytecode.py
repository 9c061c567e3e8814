"""What CPython's bytecode says about the script's loop. It changes with each version of Python."""

import dis
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType, FrameType

_KINDS = ("FAST", "NAME", "GLOBAL", "DEREF")
_NO_NEXT = ("JUMP_FORWARD", "JUMP_ABSOLUTE", "JUMP_BACKWARD", "RETURN_", "RAISE_VARARGS", "RERAISE")
_INDIRECT = frozenset({"globals", "locals", "exec", "f_locals", "f_globals"})
_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)


def is_dropping_iterator(frame: FrameType) -> bool:
    """As `break` and `return` do. An exception in a loop's body closes its iterator too, but at another instruction."""
    return dis.opname[frame.f_code.co_code[frame.f_lasti]] in ("POP_TOP", "POP_ITER")


@dataclass(frozen=True)
class Uses:
    # The names that may be read before they are next assigned, and those that are assigned from here on.
    live: set[str]
    written: set[str]


def uses_from_loop(frame: FrameType) -> Uses | None:
    """None unless the frame is asking a `for` loop for its next item, and reads its variables only by their names.

    It follows the loop's body, its exit and each way of an exception, and counts whatever any function reads.
    """
    code = list(dis.get_instructions(frame.f_code))
    places = {instruction.offset: index for index, instruction in enumerate(code)}
    head = max(index for offset, index in places.items() if offset <= frame.f_lasti)
    while code[head].opname == "EXTENDED_ARG":
        head += 1
    by_functions = set(_read_by_functions(frame.f_code))
    if code[head].opname != "FOR_ITER" or _INDIRECT & {*frame.f_code.co_names, *by_functions}:
        return None
    handlers = _handlers(frame.f_code, code, head)
    uses = Uses(by_functions | {*frame.f_code.co_cellvars, *frame.f_code.co_freevars}, set())
    # For each instruction, the names that are written on every way to it.
    written: dict[int, frozenset[str]] = {head: frozenset()}
    pending = [head]
    while pending:
        index = pending.pop()
        before = names = written[index]
        for is_store, name in _uses(code[index]):
            if is_store:
                uses.written.add(name)
                names |= {name}
            elif name not in names:
                uses.live.add(name)
        following = [] if code[index].opname.startswith(_NO_NEXT) else [(index + 1, names)]
        if code[index].opcode in _JUMPS:
            following.append((places[code[index].argval], names))
        following += [(places[target], before) for start, end, target in handlers if start <= code[index].offset < end]
        for other, known in following:
            if other < len(code) and not (other in written and written[other] <= known):
                written[other] = written.get(other, known) & known
                pending.append(other)
    return uses


def _handlers(code: CodeType, instructions: list[dis.Instruction], head: int) -> list[tuple[int, int, int]]:
    """The offsets between which an exception goes to another."""
    if sys.version_info >= (3, 11):
        return [(entry.start, entry.end, entry.target) for entry in dis.Bytecode(code).exception_entries]  # type: ignore[attr-defined, unused-ignore]
    # One inside the loop counts as a jump already.
    return [
        (one.offset, one.argval, one.argval)
        for one in instructions[:head]
        if one.opname.startswith("SETUP_") and one.opcode in _JUMPS
    ]


def _uses(instruction: dis.Instruction) -> Iterator[tuple[bool, str]]:
    """Whether it stores, and the name. From Python 3.13, one instruction may do two of these."""
    words = instruction.opname.split("_")
    # A comprehension puts the variable that it hides aside with this.
    if any(kind in words for kind in _KINDS) and "CLEAR" not in words:
        verbs = [word for word in words if word in ("LOAD", "STORE", "DELETE")]
        names = instruction.argval if isinstance(instruction.argval, tuple) else [instruction.argval]
        yield from ((verb == "STORE", name) for verb, name in zip(verbs, names, strict=False))


def _read_by_functions(code: CodeType) -> Iterator[str]:
    """What they read of a function's variables is in cells, which count as read anyway."""
    for inner in code.co_consts if code.co_name == "<module>" else ():
        if isinstance(inner, CodeType):
            yield from _globals_read(inner)


def _globals_read(code: CodeType) -> Iterator[str]:
    yield from (one.argval for one in dis.get_instructions(code) if one.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _globals_read(inner)
