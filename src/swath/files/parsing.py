"""From YAML or JSON text to plain data, and the line of each value.

ruamel.yaml parses the syntax. The values are built here, from its events, so that depth and aliases are
bounded while reading and one set of number rules serves files and the command line.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from swath.errors import InputError
from swath.files.text import MAX_BYTES

Keys = tuple[Any, ...]
MAX_DEPTH = 50


_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_INTEGER = re.compile(rf"[-+]?{_DIGITS}")
_FLOAT = re.compile(rf"[-+]?(?:{_DIGITS}\.?(?:{_DIGITS})?|\.{_DIGITS})(?:e[-+]?[0-9]+)?")
WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_TAGS = {"str": str, "int": int, "float": float, "bool": bool, "null": type(None), "seq": list, "map": dict}
_QUOTED = r""""(?:[^"\\\n]|\\.)*+"|'[^'\n]*+'"""


def parse(text: str, source: str) -> tuple[Any, dict[Keys, int]]:
    """The data, and the line of each path of keys and list indices. Errors begin with `source`, if there is one."""
    text = _without_tabs(text)
    composer = _Composer(YAML(typ="safe", pure=True).parse(text), source)
    lines: dict[Keys, int] = {}
    try:
        return _plain(composer.root(), (), lines), lines
    except MarkedYAMLError as error:
        raise composer.error(*_explain(error, text)) from None
    except InputError:
        raise
    except (YAMLError, ValueError, OverflowError, AssertionError) as error:
        # The scanner lets these out for a bad escape or %YAML line, and `int` for thousands of digits.
        raise composer.error(None, f"not valid YAML or JSON: {error}") from None


@dataclass(frozen=True)
class _Node:
    """A scalar, a list of nodes or a dict of them. `size` and `height` count aliases as if written out."""

    value: Any
    line: int
    size: int
    height: int = 0
    merges: bool = False


class _Composer:
    """Joins a stream of parser events into nodes."""

    def __init__(self, stream: Iterator[Any], source: str) -> None:
        self.stream, self.source = stream, source
        self.anchors: dict[str, _Node | None] = {}
        self.repeated = 0

    def error(self, line: int | None, message: str) -> InputError:
        place = self.source if line is None else f"{self.source}:{line}"
        return InputError(f"{place}: {message}" if self.source else message)

    def root(self) -> _Node:
        root = _Node(None, 1, 0)
        for event in self.stream:
            if isinstance(event, events.DocumentStartEvent):
                node = self.node(next(self.stream), 0)
                if node.value is not None and root.value is not None:
                    raise self.error(event.start_mark.line + 1, "a second document starts here; remove ---")
                root = root if node.value is None else node
        return root

    def node(self, event: Any, depth: int) -> _Node:
        line = event.start_mark.line + 1
        if isinstance(event, events.AliasEvent):
            return self.alias(event.anchor, line, depth)
        if event.anchor:
            self.anchors[event.anchor] = None
        tag = str(event.tag or "").replace("tag:yaml.org,2002:", "!!")
        if isinstance(event, events.ScalarEvent):
            value = _text(event.value) if event.style or tag == "!!str" else _scalar(event.value)
            value = float(value) if tag == "!!float" and type(value) is int else value
            node = _Node(value, line, len(event.value) + 8, merges=value == "<<" and not event.style)
        else:
            self.check_depth(depth + 1, line)
            children = []
            while not isinstance(child := next(self.stream), events.CollectionEndEvent):
                children.append(self.node(child, depth + 1))
            value = self.mapping(children) if isinstance(event, events.MappingStartEvent) else children
            height = 1 + max((each.height for each in children), default=0)
            node = _Node(value, line, 8 + sum(each.size for each in children), height)
        if tag and _TAGS.get(tag.removeprefix("!!")) is not type(value):
            raise self.error(line, f"the tag {tag} is not supported here; write a plain value")
        if event.anchor:
            self.anchors[event.anchor] = node
        return node

    def alias(self, name: str, line: int, depth: int) -> _Node:
        if name not in self.anchors:
            raise self.error(line, f"the alias *{name} has no anchor &{name} above it")
        if (node := self.anchors[name]) is None:
            raise self.error(line, f"the alias *{name} contains itself")
        self.check_depth(depth + node.height, line)
        self.repeated += node.size
        if self.repeated > MAX_BYTES:
            raise self.error(line, "aliases expand to over 1 MB")
        return replace(node, line=line)

    def mapping(self, children: list[_Node]) -> dict[Any, _Node]:
        own: dict[Any, _Node] = {}
        merged: dict[Any, _Node] = {}
        for key, node in zip(children[::2], children[1::2], strict=True):
            if key.height:
                raise self.error(key.line, "a key must be a name, not a list or a mapping")
            if key.merges:
                for parent in node.value if isinstance(node.value, list) else [node]:
                    if not isinstance(parent.value, dict):
                        raise self.error(key.line, "<< takes a mapping or a list of mappings")
                    merged = parent.value | merged
            elif key.value in own:
                first = own[key.value].line
                raise self.error(key.line, f"duplicate key {key.value}; it is also on line {first}")
            else:
                own[key.value] = replace(node, line=key.line)
        return merged | own

    def check_depth(self, depth: int, line: int) -> None:
        if depth > MAX_DEPTH:
            raise self.error(line, f"nested over {MAX_DEPTH} deep")


def _without_tabs(text: str) -> str:
    """Tabs as spaces, unless they are quoted or indent YAML. JSON loses its comments too."""
    if re.match(r"\s*+(?:(?://[^\n]*+|/\*.*?\*/)\s*+)*+[{\[]", text, re.DOTALL):
        blank = r"\t|(?<![:\w/])//[^\n]*|(?<![\w/])/\*(?s:.*?)(?:\*/|\Z)"
        pattern = rf"({_QUOTED})|{blank}"
    else:
        pattern = rf"(?m)({_QUOTED}|^ *+\t[ \t]*+(?=[^#\n]))|\t"
    return re.sub(pattern, lambda found: found[1] or re.sub(r"[^\n]", " ", found[0]), text)


def _explain(error: MarkedYAMLError, text: str) -> tuple[int, str]:
    mark = error.problem_mark or error.context_mark
    line = min(mark.line, text.rstrip().count("\n")) + 1
    if text[mark.index : mark.index + 1] == "\t":
        return line, "a tab indents this line; YAML needs spaces"
    began = error.context_mark.line + 1 if error.context_mark else line
    context = f" ({error.context} from line {began})" if began != line else ""
    return line, f"not valid YAML or JSON: {error.problem}{context}"


def _plain(node: _Node, keys: Keys, lines: dict[Keys, int]) -> Any:
    lines[keys] = node.line
    if isinstance(node.value, dict):
        return {key: _plain(child, (*keys, key), lines) for key, child in node.value.items()}
    if isinstance(node.value, list):
        return [_plain(child, (*keys, index), lines) for index, child in enumerate(node.value)]
    return node.value


def _text(text: str) -> str:
    """JSON escapes a character beyond U+FFFF as two halves, which YAML's scanner leaves apart."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _scalar(text: str) -> Any:
    """The value of unquoted text."""
    word = text.lower().replace("\N{MINUS SIGN}", "-")
    if word in WORDS:
        return WORDS[word]
    if _INTEGER.fullmatch(word):
        return int(word)
    if re.fullmatch(r"0x[0-9a-f]+|0o[0-7]+", word):
        return int(word, 0)
    if _FLOAT.fullmatch(word):
        return float(word)
    if re.fullmatch(r"[-+]?\.inf|\.nan", word):
        return float(word.replace(".", ""))
    return text[1:-1] if re.fullmatch("“[^“”]*”|‘[^‘’]*’", text) else text
