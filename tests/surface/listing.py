"""What the manual shows, a line for each name, member, argument, config key and flag.

pinned.txt has the lines of the released manuals. At a release, `python tests/surface/listing.py` adds the new ones.
Take a line out only with an upgrade step in CHANGELOG.md.
"""

import inspect
import re
from pathlib import Path

import typer

from swath.cli import app
from swath.connectors.registry import BUILT_IN as CONNECTORS
from swath.policies.explorers import BUILT_IN as EXPLORERS

PINNED = Path(__file__).with_name("pinned.txt")
DOCS = Path(__file__).parents[2] / "docs"


def pinned():
    return set(PINNED.read_text(encoding="utf-8").splitlines())


def present():
    """The two references are generated, and test_docs.py holds them to the source."""
    manual = " ".join(page.read_text(encoding="utf-8") for page in (DOCS.parent / "README.md", *DOCS.glob("*.md")))
    words = set(re.findall(r"[\w-]+", manual))
    return {*api(), *config_keys(), *(line for line in parts_and_flags() if line.split()[-1] in words)}


def api():
    reference = (DOCS / "api.md").read_text(encoding="utf-8")
    yield from (f"name {name}" for name in re.findall(r"(?:### |\[)`swath\.(\w+)`", reference))
    for section in reference.split("\n### ")[1:]:
        exported = re.match(r"`swath\.(\w+)`", section)
        owner = exported[1] if exported else "(result)"  # users never write the name of a type that is only handed out
        listed = " ".join(re.findall(r"^(?:Also|Members): .*|^\| `.*?` \||^`\w+\(.*`$", section, re.MULTILINE))
        for name, arguments in re.findall(r"`(?:\w+\.)?(\w+)(?:\((.*?)\)(?: -> [^`]*)?)?`", listed):
            path = owner if name == owner else f"{owner}.{name}"
            if name != owner:
                yield f"member {path}"
            by_position = True
            for position, argument in enumerate(filter(None, re.split(r", (?![^(]*\))", arguments))):
                by_position &= not argument.startswith("*")
                if argument != "*":
                    yield f"argument {path} {argument}" + (f" at {position}" if by_position else "")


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
