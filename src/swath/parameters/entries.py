"""A walk through a parameter file that keeps its place, and accepts each key however it is spelt."""

import re
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError

from swath.errors import InputError, suggest
from swath.files.documents import Document, parse_value
from swath.files.parsing import Keys
from swath.parameters.distributions import is_number, spelling


class Expected:
    """A type for pydantic to check, and the words for it in an error."""

    def __init__(self, words: str, kind: Any, **constraints: Any) -> None:
        self.words = words
        self.check = TypeAdapter(Annotated[kind, Field(**constraints)], config={"strict": True}).validate_python


Whole = Annotated[int, BeforeValidator(lambda x: int(x) if isinstance(x, float) and x.is_integer() else x)]
NUMBER = Expected("a finite number", float)
FLAG = Expected("true or false", bool, strict=False)


@dataclass(frozen=True)
class Entry:
    """The `data` at the path `keys` of a document."""

    document: Document
    keys: Keys
    data: Any

    def __getitem__(self, key: Any) -> "Entry":
        return Entry(self.document, (*self.keys, key), self.data[key])

    def error(self, message: str) -> InputError:
        """An error to raise, with the file, the line and the path of keys."""
        path = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in self.keys)
        return self.document.error(self.keys, f"{path.removeprefix('.')}: {message}" if path else message)

    def warn(self, message: str) -> None:
        warnings.warn(str(self.error(message)), stacklevel=2)

    def wrong(self, expected: str) -> InputError:
        found = "nothing" if self.data is None else repr(self.data)
        return self.error(f"expected {expected}, but found {found[:60]}{'...' * (len(found) > 60)}")

    def mapping(self) -> dict[str, "Entry"]:
        """The entries of a mapping, under the names as they are written."""
        if not isinstance(self.data, Mapping):
            raise self.wrong("a mapping of names to values")
        for key in self.data:
            if not isinstance(key, str) or not key.strip():
                raise self[key].error(f"expected a name before the colon, but found {key!r}")
        return {key.strip(): self[key] for key in self.data}

    def has(self, *names: str) -> int:
        """How many of these keys a mapping has."""
        keys = self.data if isinstance(self.data, Mapping) else ()
        return len(set(map(spelling, keys)) & set(map(spelling, names)))

    def fields(self, known: Iterable[str], required: Iterable[str] = (), *, others: bool = False) -> dict[str, "Entry"]:
        """The entries of a mapping, under the spelling in `known`. Without `others`, no more may be there."""
        return self.match(self.mapping(), known, required, others=others)

    def match(
        self,
        entries: Mapping[str, "Entry"],
        known: Iterable[str],
        required: Iterable[str] = (),
        *,
        others: bool = False,
    ) -> dict[str, "Entry"]:
        """`fields`, for entries gathered from anywhere under this one."""
        known = list(known)
        spellings = {spelling(name): name for name in known}
        fields: dict[str, Entry] = {}
        for key, entry in entries.items():
            name = key if key in known else spellings.get(spelling(key), key)
            if name not in known and not others:
                raise entry.error(f"unknown key; {suggest(key, known)}")
            if name in fields:
                raise entry.error(f"{name} is given twice")
            fields[name] = entry
        if missing := [name for name in required if name not in fields]:
            raise self.error(f"missing {' and '.join(missing)}")
        return fields

    def items(self) -> list["Entry"]:
        """The entries of a list."""
        if not isinstance(self.data, list | tuple | np.ndarray):
            raise self.wrong("a list")
        return [self[index] for index in range(len(self.data))]

    def plain(self, *, unquote: bool = True) -> Any:
        """The data as plain lists and finite scalars. `unquote` reads numbers that are given as text."""
        data = self.data.tolist() if isinstance(self.data, np.generic) else self.data
        if isinstance(data, list | tuple | np.ndarray):
            return [item.plain(unquote=unquote) for item in self.items()]
        if isinstance(data, Mapping):
            return {key: self[key].plain(unquote=unquote) for key in data}
        if unquote and isinstance(data, str):
            data = self._unquoted(data)
        if isinstance(data, int | float) and not isinstance(data, bool) and not is_number(data):
            raise self.wrong("a finite number")
        return data

    def _unquoted(self, text: str) -> Any:
        if re.fullmatch(r"[-+]?\.?(nan|inf|infinity)", text.strip().lower()):
            raise self.wrong("a finite number")
        if not re.fullmatch(r"[-+−]?[.,]?[0-9][0-9_.,' ]{0,50}([eE][-+]?[0-9]+)? ?%?", text.strip()):
            return text
        if isinstance(number := parse_value(text), str):
            raise self.wrong("a number with a decimal point and no commas, such as 0.5 or 5000")
        return number

    def read(self, expected: Expected, *, unquote: bool = True) -> Any:
        """The checked data. An error is placed at the item that is wrong."""
        try:
            return expected.check(self.plain(unquote=unquote))
        except ValidationError as failure:
            error, entry = failure.errors()[0], self
        for index in error["loc"]:
            entry = entry[index] if isinstance(index, int) else entry
        if error["type"] == "less_than_equal":
            raise entry.error(f"{error['input']:,.0f} is above the limit of {error['ctx']['le']:,}")
        raise entry.error(str(error["ctx"]["error"])) if error["type"] == "value_error" else entry.wrong(expected.words)

    def text(self) -> str:
        """A name. A class or function given from Python is named as a file would name it."""
        if callable(self.data):
            owner = self.data if hasattr(self.data, "__qualname__") else type(self.data)
            return f"{owner.__module__}:{owner.__qualname__}"
        if not isinstance(self.data, str | int | float) or not str(self.data).strip():
            raise self.wrong("a name")
        return str(self.data).strip()
