"""US dollars: `Decimal` in code, whole nano-dollars in the store, a decimal string on the wire."""

from decimal import Decimal
from typing import Annotated

from pydantic import Field, PlainSerializer


def to_nanos(usd: Decimal) -> int:
    return round(usd.scaleb(9))


def from_nanos(nanos: int) -> Decimal:
    return Decimal(format_usd(Decimal(nanos).scaleb(-9)))


def format_usd(usd: Decimal) -> str:
    """Never in exponent form, and with no trailing zeros."""
    return format(usd.normalize(), "f")


Usd = Annotated[Decimal, PlainSerializer(format_usd, return_type=str, when_used="json")]
Cap = Annotated[Usd, Field(gt=0, le=1_000_000_000, decimal_places=9)]
