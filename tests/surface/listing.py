"""What the manual shows, a line for each name, member, argument, config key and flag.

pinned.txt has the lines of the released manuals. At a release, `python tests/surface/listing.py` adds the new ones.
Take a line out only with an upgrade step in CHANGELOG.md.
"""

import inspect
import pkgutil
import re
from pathlib import Path
from typing import get_args

import typer
from ruamel.yaml import YAML

import swath
from swath.cli import app
from swath.connectors.protocol import Place
from swath.connectors.registry import BUILT_IN as CONNECTORS
from swath.policies.explorers import BUILT_IN as EXPLORERS

PINNED = Path(__file__).with_name("pinned.txt")
DOCS = Path(__file__).parents[2] / "docs"
PRIVATE = {"Sampler.generation", "WorkerFactory.sinks", "EnvUpdate.lessons"}


def pinned():
    return set(PINNED.read_text(encoding="utf-8").splitlines())


def present():
    """test_docs.py holds the two references to the source."""
    manual = " ".join(page.read_text(encoding="utf-8") for page in (DOCS.parent / "README.md", *DOCS.glob("*.md")))
    words = set(re.findall(r"[\w-]+", manual))
    return {*api(), *config_keys(), *(line for line in parts_and_flags() if line.split()[-1] in words)}


def api_entries():
    """The dotted path and the options of each entry of the API reference."""
    entries = re.findall(r"^::: (\S+)\n((?: .*\n)*)", (DOCS / "api.md").read_text(encoding="utf-8"), re.MULTILINE)
    return {path: (YAML(typ="safe").load(options) or {}).get("options", {}) for path, options in entries}


def api():
    yield from (f"name {name}" for name in swath.__all__)
    yield from (f"member connector.{place}" for place in ("on_episodes", *get_args(Place)))
    for path, options in api_entries().items():
        thing, name = pkgutil.resolve_name(path), path.removeprefix("swath.")
        owner = "(result)" if "." in name else name  # users never write the name of a type that is only handed out
        if getattr(thing, "__name__", None) == name and options.get("merge_init_into_class", True):
            yield from arguments(owner, thing)
        for member in options.get("members", ()):
            yield f"member {owner}.{member}"
            if inspect.isroutine(method := getattr(thing, member, None)) and callable(method):
                yield from arguments(f"{owner}.{member}", method)


def arguments(path, function):
    parameters = inspect.signature(function).parameters.values()
    for position, each in enumerate(x for x in parameters if x.name != "self" and f"{path}.{x.name}" not in PRIVATE):
        if each.kind is each.VAR_KEYWORD and hasattr(each.annotation, "__args__"):  # an unpacked TypedDict
            yield from (f"argument {path} {key}=..." for key in each.annotation.__args__[0].__annotations__)
            continue
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        default = getattr(each.default, "__name__", None) or repr(each.default).replace("<factory>", "...")
        place = f" at {position}" * (each.kind <= each.POSITIONAL_OR_KEYWORD)
        yield f"argument {path} {stars}{each.name}{f'={default}' * (each.default is not each.empty)}{place}"


def config_keys():
    for section in re.split(r"\n#+ ", (DOCS / "config.md").read_text(encoding="utf-8")):
        title = re.match(r"`(?:algorithm: )?(.*)`", section)
        prefix = f"{title[1]}." if title else ""
        yield from (f"key {prefix}{key}" for key in re.findall(r"^\| `(\w+)` \|", section, re.MULTILINE))


def parts_and_flags():
    yield from (f"explorer {name}" for name in EXPLORERS)
    for name, connector in CONNECTORS.items():
        yield f"connector {name}"
        if inspect.isclass(connector):
            yield from (f"connector {name} {argument}" for argument in inspect.signature(connector).parameters)
    for name, command in typer.main.get_command(app).commands.items():
        yield from (f"flag {name} {flag}" for each in command.params for flag in each.opts if flag.startswith("-"))


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted(pinned() | present())), encoding="utf-8")
