"""All that users may rely on, a line for each name, member, argument, config key and flag.

`python tests/surface/listing.py` adds what is new to pinned.txt. A released line is never taken out.
"""

import re
from pathlib import Path

import pydantic
import typer

import swath
from swath.algorithms.registry import BUILT_IN, find_algorithm
from swath.cli import app
from swath.connectors.registry import BUILT_IN as CONNECTORS
from swath.policies.explorers import BUILT_IN as EXPLORERS
from swath.training import config

PINNED = Path(__file__).with_name("pinned.txt")
REFERENCE = Path(__file__).parents[2] / "docs" / "api.md"


def pinned():
    return set(PINNED.read_text(encoding="utf-8").splitlines())


def present():
    names = (f"name {name}" for name in swath.__all__)
    parts = (*(f"connector {name}" for name in CONNECTORS), *(f"explorer {name}" for name in EXPLORERS))
    return {*names, *parts, *members_and_arguments(), *config_keys(), *flags()}


def members_and_arguments():
    """From the API reference, which another test holds to the source."""
    for section in REFERENCE.read_text(encoding="utf-8").split("\n### ")[1:]:
        owner = re.match(r"`(?:swath\.)?(\w+)`", section)[1]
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
    sections = {name: each for name, each in vars(config).items() if name.endswith("Config")}
    for name, model in (sections | {name: find_algorithm(name) for name in BUILT_IN}).items():
        assert issubclass(model, pydantic.BaseModel)
        yield from (f"key {name}.{key}" for key in model.model_fields)


def flags():
    for name, command in typer.main.get_command(app).commands.items():
        yield from (f"flag {name} {flag}" for each in command.params for flag in each.opts if flag.startswith("-"))


if __name__ == "__main__":
    PINNED.touch()
    PINNED.write_text("".join(f"{line}\n" for line in sorted(pinned() | present())), encoding="utf-8")
