"""Notices a column of measurements that was loaded as text."""

import re
from itertools import filterfalse

from nearwise._inputs.columns import OBJECTS, TEXT, Column

_NUMBER = re.compile(r"\s*[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?\s*")
# With grouped digits, a decimal comma, a currency or a percent sign.
_FORMATTED = re.compile(
    r"\s*[-+]?[$€£¥]?\s?[-+]?"
    r"((\d+|\d{1,3}([,'\xa0\u202f]\d{2,3})+)(\.\d+)?|\.\d+"
    r"|(\d+|\d{1,3}([.\s]\d{3})+),\d+|\d{1,3}\.\d{3}\.\d{3})"
    r"\s?[%$€£¥]?\s*"
)
# A spreadsheet's error, or a word for a missing value.
_NO_VALUE = re.compile(r"\s*((#[A-Z/0]+[!?]?|n/?a|nan|null|none|[-?.]+)\s*)?", re.IGNORECASE)
_FEW_LABELS, _MANY_LABELS = 4, 20


def refuse_numbers_as_text(columns: list[tuple[str, Column]]) -> None:
    """A bad cell or a format makes a reader load measurements as text, which passes for labels."""
    places: dict[str, str] = {}  # of each distinct text
    cells = 0
    for place, column in columns:
        if not column.categorical and column.holds in (TEXT, OBJECTS):
            values = column.first_values(2000).tolist()
            places |= dict.fromkeys(map(str, dict.fromkeys(values)), place)
            cells += len(values)
    others = [*filterfalse(_NUMBER.fullmatch, places)]
    if not others:
        return
    remedy = "Convert it to numbers, or make it 'nominal' in kinds."
    varied = len(places) > max(_FEW_LABELS, min(_MANY_LABELS, cells / 2))  # labels would repeat
    formatted = [*filter(_FORMATTED.fullmatch, others)] if varied else []
    if formatted and len(others) - len(formatted) < len(places) / 3:
        text = formatted[0]
        raise ValueError(f"{places[text]} holds formatted numbers like {text!r}. {remedy}")
    if len(others) < len(places) / 3:
        whole_too = varied and all(map(_NO_VALUE.fullmatch, others))  # else they may be codes
        for number in filter(_NUMBER.fullmatch, places):
            if whole_too or "." in number:
                raise ValueError(
                    f"{places[others[0]]} holds numbers like {number} beside text like "
                    f"{others[0]!r}. {remedy}"
                )
