"""The currencies and the per cent sign that may stand beside a number."""

from __future__ import annotations

import re

# ISO 4217 codes under the symbols that they share. Codes that are also words, such as TOP and ALL, are left out.
_CODES = {
    "$": "USD CAD AUD NZD HKD SGD TWD MXN ARS CLP COP UYU DOP JMD",
    "US$": "USD",
    "R$": "BRL",
    "€": "EUR",
    "£": "GBP EGP",
    "¥": "JPY CNY RMB",
    "円": "JPY",
    "元": "CNY RMB TWD",
    "₹": "INR",
    "₽": "RUB",
    "₩": "KRW",
    "₺": "TRY",
    "₪": "ILS",
    "₴": "UAH",
    "₦": "NGN",
    "₫": "VND",
    "₱": "PHP",
    "฿": "THB",
    "kr": "SEK NOK DKK ISK",
    "kr.": "DKK ISK",
    "zł": "PLN",
    "Kč": "CZK",
    "Fr.": "CHF",
    "": "AED BDT BGN BHD CRC DZD ETB GHS HUF IDR IQD IRR JOD KES KWD KZT LKR MYR NPR OMR PKR QAR RON RSD SAR TND TZS "
    "UGX XAF XOF ZAR",
}
_NAMES = sorted(set(" ".join([*_CODES, *_CODES.values()]).split()), key=lambda name: (-len(name), name))
UNIT = rf"%|(?:[ACS]|AU|CA|HK|MX|NT|NZ)\$|(?:CN|JP)¥|￥|{'|'.join(map(re.escape, _NAMES))}"


def agree(first: str, second: str) -> bool:
    """Whether two spellings may be of one unit, as $ and USD are."""
    return bool({first, *_CODES.get(first, "").split()} & {second, *_CODES.get(second, "").split()})


def unit_of_format(number_format: str) -> str:
    """The unit that a workbook's cell is shown in. `[$€-407]` is a symbol and a locale."""
    shown = re.sub(r"\[\$([^]-]*)[^]]*]|\[.*?]|[_*].", r"\1", number_format)
    # A per cent sign in quotes is a label, and does not scale the number.
    found = re.search(UNIT, re.sub(r'"[^"]*"|\\.', lambda text: text[0].strip('"\\').replace("%", ""), shown))
    return found[0] if found else ""
