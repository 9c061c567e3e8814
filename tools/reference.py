"""Writes the manual's tables of keys from `troupe keys`, and its Python API from the docstrings."""

import ast
import inspect
import itertools
import json
import re
import subprocess
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import troupe

DOCS = Path(__file__).resolve().parents[1] / "docs"
GENERATED = "<!-- ./dev docs generates this page from the code. -->"
KEYS = """\
# Keys

```sh
troupe run train.py --set recovery.max_trials=10
troupe keys rollback      # the rows below that have this word
```

Give a key with `--set`, or in a [config file](config.md). `NAME` stands for the name of an evaluation function, and
`[decoder.NAME]` takes the same keys as `[evaler.NAME]`. The LibTorch engine has [more keys](../libtorch/keys.md).

**May change** says whether a run that exists can go on with another value, or only
[a fork](../guides/training-longer.md) of it can. "If moved" means that the path may change while the file stays the
same. "If new" means that the key may be added."""
LIBTORCH_KEYS = """\
# Keys of the LibTorch engine

```sh
troupe keys --libtorch schedule
```

Modules, plugins and built-in tasks take these keys. They also take [those of a script](../reference/keys.md), except
for the ones that are about running a script. Each `[data.NAME]` has one of `inputs`, `file`, `python` and `holdout`."""
API = """\
# Python API

```python
for step, (x, y) in troupe.steps(loader, state={"model": model, "optimizer": optimizer}, max_epochs=10):
    ...
    step.log(loss=loss)
```

[Your own training loop](../guides/own-loop.md) shows how these fit together, and [rules for scripts](scripts.md) has
the details. `troupe.job` is a [`Job`](#job). Importing the package does not import PyTorch."""
# In the order in which a reader meets them.
FIRST = ("steps", "Step", "evaler", "decoder", "load", "Job", "cycle", "ignore", "image", "audio", "open", "Run")


def key_tables(program: Path | str, *options: str) -> Iterator[str]:
    printed = subprocess.run([program, "keys", "--json", *options], check=True, capture_output=True).stdout
    for topic, entries in itertools.groupby(json.loads(printed), lambda entry: entry["topic"]):
        yield f"## {topic}"
        rows = ["| Key | Type | Default | May change | Meaning |", "| --- | --- | --- | --- | --- |"]
        for one in entries:
            default = f"`{one['fallback']}`" if one["is_literal"] else one["fallback"]
            rows.append(f"| `{one['key']}` | {one['type']} | {default} | {one['may_change']} | {one['meaning']} |")
        yield "\n".join(rows)


def signature(function: Any) -> str:
    """Without the types, which would double its length."""
    parameters = [one for one in inspect.signature(function).parameters.values() if one.name != "self"]
    return str(inspect.Signature([one.replace(annotation=one.empty) for one in parameters]))


def on_one_line(text: str) -> str:
    return " ".join(text.split())


def described(documented: Any) -> Iterator[str]:
    prose, _, arguments = inspect.cleandoc(documented.__doc__).partition("\n\nArgs:\n")
    yield prose
    if found := re.findall(r"^(\w+): (.*(?:\n .*)*)", textwrap.dedent(arguments), re.MULTILINE):
        yield "\n".join(f"- `{name}`: {on_one_line(text)}" for name, text in found)


def members(kind: type) -> Iterator[tuple[str, str]]:
    """Each public one that has a docstring, with its text. That of an attribute is the string that follows it."""
    (definition,) = ast.parse(inspect.getsource(kind)).body
    assert isinstance(definition, ast.ClassDef)
    for node, following in itertools.pairwise([*definition.body, None]):
        match node, following:
            case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                yield f"`{name}`", text
            case ast.FunctionDef(name=name), _ if not name.startswith("_"):
                member = getattr(kind, name)
                yield f"`{name}{signature(member) if callable(member) else ''}`", member.__doc__


def api_sections() -> Iterator[str]:
    for name in dict.fromkeys([*FIRST, *troupe.__all__]):
        if not callable(offered := getattr(troupe, name)):
            continue
        yield f"## {name}"
        # Of the classes, a script makes only those whose arguments are described.
        if not inspect.isclass(offered) or "Args:" in str(offered.__doc__):
            yield f"`troupe.{name}{signature(offered)}`"
        yield from described(offered)
        if inspect.isclass(offered) and (found := list(members(offered))):
            rows = (f"| {member} | {on_one_line(text)} |" for member, text in found)
            yield "\n".join(["| Member | Meaning |", "| --- | --- |", *rows])


def pages(program: Path | str) -> dict[Path, str]:
    parts = {
        "reference/keys.md": [KEYS, *key_tables(program)],
        "libtorch/keys.md": [LIBTORCH_KEYS, *key_tables(program, "--libtorch")],
        "reference/python.md": [API, *api_sections()],
    }
    return {DOCS / name: "\n\n".join([GENERATED, *texts]) + "\n" for name, texts in parts.items()}


if __name__ == "__main__":
    for page, contents in pages("troupe").items():
        page.write_text(contents)
