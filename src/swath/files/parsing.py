"""From YAML or JSON text to data, and the line of each value. ruamel.yaml parses it and builds the values."""

import re
import unicodedata
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, SequenceNode
from ruamel.yaml.reader import Reader
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.scanner import Scanner
from ruamel.yaml.tokens import ScalarToken

from swath.errors import InputError
from swath.files.tags import TAGS
from swath.files.text import MAX_BYTES

Keys = tuple[Any, ...]
MAX_DEPTH = 50

_CORE = "tag:yaml.org,2002:"
_DIGITS = r"[0-9]++(?:_[0-9]++)*+"
_UNQUOTED = {
    "null": "null|~|",
    "bool": "true|false",
    "int": rf"[-+]?{_DIGITS}|(?-i:0x)[0-9a-f]+|(?-i:0o)[0-7]+",
    "float": rf"[-+]?(?:{_DIGITS}\.?(?:{_DIGITS})?|\.{_DIGITS})(?:e[-+]?[0-9]+)?|[-+]?\.inf|\.nan",
    "merge": "<<",
}
# Unquoted, these are valid text, but the file would not mean what it seems to say.
_LOOK_ALIKES = re.compile(
    r"(?:^-?|:)([^\S \t\n])|([^\S \t\n])(?:$|#)|([\ufeff\u200b\u200e\u200f\u2060])"
    r"|^(“)[^“”]*+”$|^(‘)[^‘’]*+’$|^(?:[\d._]++e)?(−)[\d._e-]++$"
)
_YAML_GAP = re.compile(r"\t|(?<![^\r\n])```\w*+(?=[ \t]*+[\r\n\0])")
_JSON_GAP = re.compile(rf"{_YAML_GAP.pattern}|//[^\r\n\0]*+|/\*[^\0]*?(?:\*/|(?=\0))")
_COMMENT = re.compile(r'(?<![^\s\d])/[/*](?![^\s"])')
_JSON_WORD = re.compile(r"[\w.+-]++(?=\s*+/[/*])")


def parse(text: str, source: str) -> tuple[Any, dict[Keys, int]]:
    """The data, and the line of each path of keys and list indices. Errors begin with `source`, if there is one."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Reader, yaml.Scanner, yaml.Resolver, yaml.Constructor = _Reader, _Scanner, _Resolver, _Constructor
    yaml.composer.warn_double_anchors = False
    yaml.reader.text, yaml.reader.is_json = text, source.lower().endswith((".json", ".jsonc"))
    try:
        if found := Reader.NON_PRINTABLE.search(masked := _masked(text)):
            line = text.count("\n", 0, found.start())
            raise _RefusalError(line, f"this is not text (it holds {found[0]!r}); expected YAML or JSON")
        roots = [root for root in yaml.compose_all(masked) if root.tag != f"{_CORE}null"]
        if roots[1:]:
            raise _RefusalError(roots[1].start_mark.line, "a second document starts here; remove the --- above it")
        return (yaml.constructor.construct_document(roots[0]), yaml.constructor.lines) if roots else (None, {(): 1})
    except _RefusalError as error:
        line, message = error.args
    except MarkedYAMLError as error:
        line, message = _explain(error, re.split("\r\n?|\n", text.rstrip()))
    except (ValueError, OverflowError, AssertionError) as error:  # from a bad escape or %YAML line
        line, message = yaml.scanner.line, f"not valid YAML or JSON: {error}"
    raise InputError(f"{source}:{line + 1}: {message}" if source else message)


class _RefusalError(Exception):
    """A line, counted from 0, and what is wrong there."""


def _explain(error: MarkedYAMLError, lines: list[str]) -> tuple[int, str]:
    line = min((error.problem_mark or error.context_mark).line, len(lines) - 1)
    if lines[line].lstrip(" ").startswith("\t") and "flow" not in str(error.context):
        return line, "a tab indents this line; YAML needs spaces"
    began = error.context_mark.line if error.context_mark else line
    context = f" ({error.context} from line {began + 1})" if began < line else ""
    return line, f"not valid YAML or JSON: {error.problem}{context}"


class _Resolver(VersionedResolver):
    """YAML 1.2's core schema, with `5_000`. The library's own adds dates, and takes `.5e3` for text."""

    processing_version = (1, 2)
    versioned_resolver = {None: [(_CORE + tag, re.compile(f"(?ai:{form})$")) for tag, form in _UNQUOTED.items()]}  # noqa: RUF012


def _masked(text: str) -> str:
    """What the scanner sees, since it follows YAML 1.1 on tabs within a line and on three rare line breaks."""
    text = re.sub("[\x85\u2028\u2029\udc80-\udcff]", "\ufffd", text)
    return re.sub(r"(?m)\S[^\r\n]*+|^[ \t]++\r?$", lambda line: re.sub(r"(?<!\\)\t", " ", line[0]), text)


class _Reader(Reader):
    """Takes values from the true text, and not from the masked one."""

    text, is_json = "", False

    def prefix(self, length: int = 1) -> str:
        return self.text[self.index : self.index + length]


class _Scanner(Scanner):
    """Passes over tabs that indent no block, code fences and a JSON file's comments."""

    line = 0

    def scan_to_next_token(self) -> None:
        super().scan_to_next_token()
        while gap := (_JSON_GAP if self.reader.is_json else _YAML_GAP).match(self.reader.buffer, self.reader.pointer):
            self.reader.forward(len(gap[0]))
            self.allow_simple_key &= bool(self.flow_level)  # so that a tab cannot indent
            super().scan_to_next_token()
        self.line = self.reader.line
        if self.flow_level + len(self.indents) > MAX_DEPTH:
            raise _RefusalError(self.line, f"nested over {MAX_DEPTH} deep")

    def scan_plain(self) -> Any:
        if self.reader.is_json and (word := _JSON_WORD.match(self.reader.buffer, self.reader.pointer)):
            start = self.reader.get_mark()
            self.reader.forward(len(word[0]))
            return ScalarToken(word[0], True, start, self.reader.get_mark())
        token = super().scan_plain()
        if found := _LOOK_ALIKES.search(token.value):
            name = unicodedata.name(found[found.lastindex or 0]).lower()
            cure = "retype or delete it, or put the text in straight quotes"
            raise _RefusalError(self.line, f"{token.value[:40]!r} has a {name}, which YAML reads as a letter; {cure}")
        if _COMMENT.search(token.value) and re.match(r'\s{0,99}+({\s{0,99}+["/]|/[/*])', self.reader.text):
            raise _RefusalError(self.line, "YAML reads this comment as text; begin it with #, or name the file .json")
        return token


class _Constructor(SafeConstructor):
    """Checks the tree first, with aliases as if written out, and then makes a separate copy for each alias."""

    def construct_document(self, node: Any) -> Any:
        self.lines: dict[Keys, int] = {}
        self.seen: set[Any] = set()
        self.repeated, self.deep_construct = 0, True
        self.survey(node, (), node.start_mark.line, 0)
        return self.construct_object(node)

    def survey(self, node: Any, keys: Keys, line: int, depth: int) -> None:
        self.lines[keys] = line + 1
        self.repeated += (8 + len(node.value)) * (node in self.seen)
        self.seen.add(node)
        if self.repeated > MAX_BYTES:
            raise _RefusalError(line, "aliases expand to over 1 MB")
        if depth >= MAX_DEPTH and node.id != "scalar":
            raise _RefusalError(line, f"nested over {MAX_DEPTH} deep, or an alias contains itself")
        for index, child in enumerate(node.value) if isinstance(node, SequenceNode) else ():
            self.survey(child, (*keys, index), child.start_mark.line, depth + 1)
        own: dict[Any, int] = {}
        pairs = node.value if isinstance(node, MappingNode) else ()
        # Merged mappings go first, so that the lines of the keys that override theirs are the ones left.
        for key, child in sorted(pairs, key=lambda pair: pair[0].tag != f"{_CORE}merge"):
            if key.tag == f"{_CORE}merge":
                for parent in child.value[::-1] if isinstance(child, SequenceNode) else [child]:
                    self.survey(parent, keys, line, depth + 1)
                continue
            self.survey(key, keys, line, depth + 1)
            at = key.start_mark.line
            try:
                hash(name := self.construct_object(key))
            except TypeError:
                raise _RefusalError(at, "a key must be a name, a number or a !tuple of those") from None
            if name in own:
                raise _RefusalError(at, f"duplicate key {name}; it is also on line {own[name] + 1}")
            own[name] = at
            self.survey(child, (*keys, name), at, depth + 1)

    def construct_object(self, node: Any, deep: bool = True) -> Any:
        tag = str(node.tag).replace(_CORE, "!!").replace("!!python/tuple", "!tuple")
        try:
            if tag in TAGS:
                _, form, read, _ = TAGS[tag]
                nested = self.construct_sequence if form is list else self.construct_mapping
                return read(self.construct_scalar(node) if form is str else nested(node))
            if tag.removeprefix("!!") in (*_UNQUOTED, "str", "seq", "map", "set", "binary", "timestamp"):
                return self.construct_non_recursive_object(node, f"{_CORE}str" if tag == "!!merge" else None)
            cause = f"is not supported; write a plain value, or use one of {', '.join(TAGS)}"
        except (ValueError, TypeError, LookupError, ArithmeticError, SyntaxError) as error:
            cause = f"cannot take this value: {error}"
        raise _RefusalError(node.start_mark.line, f"the tag {tag} {cause}")

    def construct_scalar(self, node: Any) -> Any:
        written = self.loader.reader.text[node.start_mark.index : node.end_mark.index]
        if stray := re.search("[\udc80-\udcff]", written):
            cause = f"the byte {ord(stray[0]) & 0xFF:#x} is not UTF-8 text; save the file in UTF-8"
            raise _RefusalError(node.start_mark.line, cause)
        # JSON escapes a character beyond U+FFFF as two halves, which the library leaves apart.
        return super().construct_scalar(node).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
