"""The text that a workbook's number stands for. A format may add zeros or make it a date, but never rounds it."""

import re
from collections.abc import Callable
from datetime import datetime, time, timedelta
from decimal import Decimal
from functools import partial

from openpyxl.styles.numbers import is_date_format, is_timedelta_format
from openpyxl.utils.datetime import from_excel

_TOKEN = re.compile(r'"[^"]*"|\[[^\]]*\]|[\\_*].|.')


def formatter(code: str, epoch: datetime) -> Callable[[str], str]:
    tokens = _TOKEN.findall(code[:255])
    if is_date_format("".join(token for token in tokens if token[0] not in '"\\_*')):
        return partial(_moment, epoch, is_timedelta_format(code))
    sections: list[list[str]] = [[]]
    for token in tokens:
        if token == ";":
            sections.append([])
        elif token[0] not in "[_*":
            sections[-1].append(token)
    if "%" in sections[0]:
        return lambda value: f"{Decimal(plain(value)).scaleb(2):f}%"
    digits = "".join(token for token in sections[0] if token in ("0", "#", ".", ",", "E", "e", "?"))
    if decimals := re.fullmatch(r"(00+)\.[0#]+", digits):
        return lambda value: re.sub(r"\d+", lambda whole: whole[0].zfill(len(decimals[1])), plain(value), count=1)
    if re.fullmatch(r"0[0#]+|0[0#]*(\.[0#]+){2,}", digits):
        return partial(_padded, sections if "[<" in code else sections[:1])
    return plain


def plain(value: str) -> str:
    """Excel keeps 15 digits of a fraction; any beyond are noise."""
    if value.removeprefix("-").isdecimal():
        return value
    text = f"{float(value):.15g}"
    return f"{Decimal(text):f}" if "e" in text else text


def _padded(sections: list[list[str]], value: str) -> str:
    """Postcodes, phone numbers and ids, under formats such as 00000 or "A-"000-00."""
    if not (digits := plain(value)).isdecimal():
        return digits
    for tokens in sections:
        if (places := tokens.count("0") + tokens.count("#")) >= len(digits):
            padded = iter(digits.zfill(places))
            return "".join(next(padded) if token in ("0", "#") else token.strip('"\\') for token in tokens)
    return digits


def _moment(epoch: datetime, elapsed: bool, value: str) -> str:
    try:
        moment = from_excel(float(value), epoch, timedelta=elapsed)
    except (OverflowError, ValueError):
        return plain(value)
    if isinstance(moment, timedelta):
        minutes, seconds = divmod(round(abs(moment.total_seconds())), 60)
        return f"{'-' * (moment.days < 0)}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    if isinstance(moment, datetime) and moment.time() == time():
        moment = moment.date()
    return str(moment).removesuffix("000") if getattr(moment, "microsecond", 0) else str(moment)
