"""The slow way through events that are not valid JSON. Only a chunk that DuckDB refused comes here."""

import json
import re

from msgspec import Struct

from opscope_engine.core.jobs import current_job
from opscope_engine.formats.trace.chunks import BETWEEN_EVENTS

_DECODER = json.JSONDecoder(parse_float=str, parse_int=str)
_SEPARATORS = re.compile(r"[\s,]*")
_NEXT_EVENT = re.compile(r'(?<=\})\s*+,\s*+(?=\{\s*"(?:ph|name|cat|pid|tid|ts|args)")|\Z')
_BRACKETS = re.compile(r'"(?:[^"\\]++|\\.)*+"|[][{}]')
_SURROGATE = re.compile(r"[\ud800-\udfff]|\\u[dD][89a-fA-F]")

# A value's string ends only at a quote that the next key or the object's end follows, so it may hold bare quotes.
_FAULTS = re.compile(
    r"""(?P<colon>:\s*+)"(?P<value>.*?)(?:"(?=\s*+(?:,\s*+"[^"]*+"\s*+:|,?\s*+\}\s*+(?:[,}\]]|\Z)))|\Z)
    | "(?P<item>(?:[^"\\]++|\\.)*+)"?
    | (?P<unknown>N/A)
    | ,(?=\s*+[}\]])""",
    re.DOTALL | re.VERBOSE,
)


class TooDeep(Exception):
    """Brackets nest deeper than Python's own parser can follow."""


class Salvage(Struct):
    events: list[str] = []
    """Each as valid JSON, with its numbers spelt as they were."""
    repaired: int = 0
    left_out: int = 0
    after_array: str | None = None
    """What follows the closing bracket, if there was one."""
    surplus_bytes: int = 0
    """The size of any events that follow that too."""


def salvage(data: bytes) -> Salvage:
    """Keep the sound events, mend what can be mended, and count the rest."""
    found = Salvage()
    for piece in BETWEEN_EVENTS.split(data):
        current_job().check()
        if found.after_array is None:
            _take_events(piece.decode(errors="surrogateescape"), found)
        else:
            found.surplus_bytes += len(piece)
    return found


def _take_events(text: str, found: Salvage) -> None:
    """`text` is nearly always one event."""
    at, failures = _skip(_SEPARATORS, text, 0), 0
    while at < len(text):
        if text[at] == "]":
            _take_end(text[at + 1 :], found)
            return
        end = _end_of_event(text, at)
        if end is None or _SURROGATE.search(text, at, end):
            # Each failure costs a pass over the text, so a long run of rubbish is given up as a whole.
            if (failures := failures + 1) > 100:
                found.left_out += 1
                return
            mended = _FAULTS.sub(_mend, text[at:])
            if (end := _end_of_event(mended, 0)) is None:
                found.left_out += 1
                at = _skip(_NEXT_EVENT, text, at + 1)
                continue
            found.repaired += not text.startswith(mended[:end], at)
            text, at = mended, 0
        found.events.append(text[at:end])
        at = _skip(_SEPARATORS, text, end)


def _take_end(text: str, found: Salvage) -> None:
    """A bracket that more than the document's own brace closes is inside a broken event, and ends nothing."""
    if text.lstrip().startswith(("{", "[")):
        found.surplus_bytes, text = len(text), ""
    depth = 0
    for mark in _BRACKETS.finditer(text):
        depth += (mark[0] in "{[") - (mark[0] in "}]")
        if depth < 0:
            if text[mark.end() :].lstrip().startswith((",", "}", "]")):
                return
            found.surplus_bytes, text = len(text[mark.end() :].strip()), text[: mark.end()]
            break
    found.after_array = text


def _skip(pattern: re.Pattern[str], text: str, at: int) -> int:
    match = pattern.search(text, at)
    return match.end() if match else len(text)


def _end_of_event(text: str, at: int) -> int | None:
    try:
        return _DECODER.raw_decode(text, at)[1] if text.startswith("{", at) else None
    except ValueError:
        return None
    except RecursionError:
        raise TooDeep from None


def _mend(fault: re.Match[str]) -> str:
    if fault["colon"]:
        return fault["colon"] + _as_string(fault["value"])
    if fault["item"] is not None:
        return _as_string(fault["item"])
    return "null" if fault["unknown"] else ""


def _as_string(body: str) -> str:
    try:
        text = json.loads(f'"{body}"', strict=False)
    except ValueError:
        text = body  # The writer escaped nothing, so its backslashes are literal too.
    whole = re.sub(r"[\ud800-\udfff]", "\ufffd", text)
    sound = whole == text and text is not body and not re.search(r"[\x00-\x1f]", body)
    return f'"{body}"' if sound else json.dumps(whole)
