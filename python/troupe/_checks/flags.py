"""A param that is false is no argument at all, so the script's default has to be false as well."""

import argparse
import functools
import sys
from typing import Any

from .._base.errors import Misuse
from .._base.host import Host, called_by_script
from .._private_apis import cpython


class Flags:
    def __init__(self, false_here: list[str], swept: list[str], arguments: list[str], host: Host) -> None:
        self.escalate = host.escalate
        self._false_here = false_here
        # One that is neither false nor a bare argument here is spelled out in `task.args`.
        self._swept = {name for name in swept if name in false_here or f"--{name}" in arguments}
        self._unseen = self._swept | set(false_here)
        if self._unseen:
            self._watch_argparse()

    def check_all_seen(self) -> None:
        """At the loop. Only a label that tells trials apart is worth refusing a parser that troupe cannot see into."""
        context = sys.modules["click"].get_current_context(silent=True) if "click" in sys.modules else None
        for option in context.command.params if context else ():
            for name in [name for name in self._unseen if f"--{name}" in option.opts]:
                self._check(name, option.is_flag and option.default is not True)
        if unseen := self._unseen & self._swept:
            raise _mistake(min(unseen), "troupe cannot tell that the script takes that for false")

    def _watch_argparse(self) -> None:
        parse = argparse.ArgumentParser.parse_known_args

        @functools.wraps(parse)
        def parse_checked(parser: Any, args: Any = None, namespace: Any = None) -> Any:
            return parse(parser, self._checked(parser, list(sys.argv[1:] if args is None else args)), namespace)

        argparse.ArgumentParser.parse_known_args = parse_checked  # type: ignore[assignment, method-assign]

    @called_by_script
    def _checked(self, parser: argparse.ArgumentParser, words: list[str]) -> list[str]:
        for name in sorted(self._swept | set(self._false_here)):
            action = next((one for one in cpython.actions_of(parser) if f"--{name}" in one.option_strings), None)
            if action is None:
                continue
            has_opposite = f"--no-{name}" in action.option_strings
            if has_opposite and name in self._false_here:
                words.append(f"--no-{name}")
            is_bare = action.nargs == 0 and action.default != action.const
            is_false = str(action.default).lower() in ("false", "0")
            is_unset = action.default is None and name not in self._swept
            self._check(name, has_opposite or is_bare or is_false or is_unset)
        return words

    def _check(self, name: str, is_false_if_absent: bool) -> None:
        self._unseen.discard(name)
        if not is_false_if_absent:
            raise _mistake(name, "the script's default for it is not false")


def _mistake(name: str, why: str) -> Misuse:
    fix = f'spell the value out, as in task.args = ["--{name}={{{name}}}"], which gives True or False'
    return Misuse(f"task.params.{name} = false leaves --{name} out, and {why}", fix)
