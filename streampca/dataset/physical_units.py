"""Telling whether two spellings name the same physical unit."""

import re

SYNONYMS = {
    r"(degrees?|deg)?(kelvins?|k)": "k",
    r"(degrees?|deg)?(celsius|c)": "c",
    r"(degrees?|deg)(f|n|e|north|east)?": r"\2",
    r"percent": "%",
    r"met(er|re)s?": "m",
    r"kilomet(er|re)s?": "km",
    r"millimet(er|re)s?": "mm",
    r"seconds?|sec": "s",
    r"pascals?": "pa",
    r"millibars?|mbar|mb": "hpa",
}
# Letter case matters only in these prefixes: milli and mega, pico and peta.
LARGE_PREFIX = re.compile(r"[MP](?=(W|J|Pa|Hz|V|A|N|Bq|Sv|eV|Wh|Ohm|g|m|t|l|L|mol)$)")
LEADING_FACTOR = re.compile(
    r"\s*(?:10(?:\^|\*\*)(?P<power>[-+]?\d+)|(?P<number>(\d+\.?\d*|\.\d+)(e[-+]?\d+)?))", re.IGNORECASE
)
PASCALS = {"pa": 1, "hpa": 100, "dbar": 10_000}


def normalised(units: object) -> str:
    """Return one text for the usual spellings of a unit: K and kelvin, m/s and m s**-1, 1e-3 and 0.001."""
    text = str(units)
    factor = 1.0
    if match := LEADING_FACTOR.match(text):
        factor = float(match["number"] or f"1e{match['power']}")
        text = text[match.end() :]
    text = re.sub(r"[A-Za-z]+", lambda word: _symbol(word[0]), text)
    # A division becomes a negative power, and then all separators are dropped.
    text = re.sub(r"/ *([A-Za-z]+)[*^]*(\d?)", lambda each: f"{each[1]}-{each[2] or 1}", text)
    text = re.sub(r"[\s*^_°]|\.(?!\d)", "", text)
    return text if factor == 1 else f"{factor!r} {text}"


def _symbol(word: str) -> str:
    """Return the usual symbol for one word of a unit, in lower case but for a large prefix."""
    if LARGE_PREFIX.match(word):
        return word[0] + word[1:].lower()
    word = word.lower()
    for pattern, symbol in SYNONYMS.items():
        if match := re.fullmatch(pattern, word):
            return match.expand(symbol)
    return word
