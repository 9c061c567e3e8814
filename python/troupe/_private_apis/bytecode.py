"""What CPython's bytecode says about the script's loop. It changes with each version of Python."""

import dis
from collections.abc import Iterator
from types import CodeType, FrameType

_KINDS = ("FAST", "NAME", "GLOBAL", "DEREF")
_NO_NEXT = ("JUMP_FORWARD", "JUMP_ABSOLUTE", "JUMP_BACKWARD", "RETURN_", "RAISE_VARARGS", "RERAISE")
_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)


def is_dropping_iterator(frame: FrameType) -> bool:
    """As `break` and `return` do. An exception in a loop's body closes its iterator too, but at another instruction."""
    return dis.opname[frame.f_code.co_code[frame.f_lasti]] in ("POP_TOP", "POP_ITER")


def written_in_loop(frame: FrameType) -> dict[str, bool]:
    """The variables that the frame's `for` loop assigns, and whether a step may read each before it does so.

    One that is always written first hands nothing to the next step, though set-up may have used the same name.
    It is empty unless the frame is asking that loop for its next item.
    """
    code = list(dis.get_instructions(frame.f_code))
    places = {instruction.offset: index for index, instruction in enumerate(code)}
    head = max(index for offset, index in places.items() if offset <= frame.f_lasti)
    while code[head].opname == "EXTENDED_ARG":
        head += 1
    if code[head].opname != "FOR_ITER":
        return {}
    uses = [list(_uses(instruction)) for instruction in code]
    # For each instruction of the body, the names that are written on every way to it.
    written: dict[int, frozenset[str]] = {head + 1: frozenset()}
    pending, stored, read_first = [head + 1], set(), set(_read_by_functions(frame.f_code))
    while pending:
        index = pending.pop()
        names = written[index]
        for is_store, name in uses[index]:
            if is_store:
                stored.add(name)
                names |= {name}
            elif name not in names:
                read_first.add(name)
        following = [] if code[index].opname.startswith(_NO_NEXT) else [index + 1]
        if code[index].opcode in _JUMPS:
            following.append(places[code[index].argval])
        for other in following:
            if other != head and other < len(code) and not (other in written and written[other] <= names):
                written[other] = written.get(other, names) & names
                pending.append(other)
    return {name: name in read_first for name in stored}


def _uses(instruction: dis.Instruction) -> Iterator[tuple[bool, str]]:
    """Whether it stores, and the name. From Python 3.13, one instruction may do two of these."""
    words = instruction.opname.split("_")
    # A comprehension puts the variable that it hides aside with this.
    if any(kind in words for kind in _KINDS) and "CLEAR" not in words:
        verbs = [word for word in words if word in ("LOAD", "STORE")]
        names = instruction.argval if isinstance(instruction.argval, tuple) else [instruction.argval]
        yield from ((verb == "STORE", name) for verb, name in zip(verbs, names, strict=False))


def _read_by_functions(code: CodeType) -> Iterator[str]:
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            if inner.co_name not in ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>"):
                yield from inner.co_freevars
                if code.co_name == "<module>":
                    yield from (one.argval for one in dis.get_instructions(inner) if one.opname == "LOAD_GLOBAL")
            yield from _read_by_functions(inner)
