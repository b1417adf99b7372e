"""What a column's name hints at. A hint only settles what the values leave open."""

import re

_ENTITY = (
    r"(?:card|customer|client|user|account|patient|subject|member|employee|person|passenger|student|household"
    r"|vessel|ship|device|session|order|transaction|booking|invoice|tail)"
)


class Hint:
    def __init__(self, pattern: str) -> None:
        self._pattern = re.compile(pattern)

    def __contains__(self, name: str) -> bool:
        return self._pattern.fullmatch(name_words(name)) is not None


def name_words(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()


def _any_word(words: str) -> Hint:
    return Hint(rf"(?:.* )?(?:{words})(?: .*)?")


ENTITY = Hint(
    rf"(?:.* )?(?:id|uuid|guid|mmsi|imo|iban|ssn|vin|e ?mail)|id .*|(?:.* )?{_ENTITY} ?(?:id|name|number|num|no|nr|key)"
    rf"|{_ENTITY}"
)
"""Names of columns that say who or what a row is about."""
NUMBERED_ENTITY = Hint(
    r"(?:.* )?(?:(?:cust|acct?|emp|usr|merchant|terminal|store|shop|branch|supplier|vendor|seller|buyer|driver|agent"
    r"|vehicle|machine|product|item|policy|claim|contract|loan|case|ticket|flight|phone|serial|reference"
    r"|berth|truck|container|subscriber|borrower|tenant|payer|payee|plate|imo)"
    rf" ?(?:id|number|num|no|nr|nbr|key|ref|code)|{_ENTITY} ?(?:nbr|ref|code))"
)
"""Further such names, for whole numbers. Under these names text may well be a useful label."""
ENTITY_OR_AMOUNT = Hint(
    r"cust|acct|merchant|terminal|store|shop|supplier|vendor|seller|buyer|driver|agent|cardholder|sku"
    r"|payer|payee|policy ?holder|account ?holder|beneficiary|counter ?party|(?:licen[cs]e |number )?plate|subscriber"
    r"|borrower|lender|debtor|creditor|tenant|landlord|claimant|insured|applicant|sender|recipient|receiver|owner"
    r"|shipper|consignee|carrier|broker|dealer|provider|employer|operator|truck|trailer|container|berth|vehicle"
    r"|physician|doctor|prescriber|branch"
)
SOME_NUMBER = Hint(r".+ (?:no|nr|nbr|num|number)")
COUNT = Hint(
    r"(?:.* )?(?:minute|hour|day|week|wk|month|quarter|year|period|install?(?:ment)?|seq|sequence|step|round|cycle|lap"
    r"|attempt|try|retry|visit|trial|iteration|epoch|episode|revision|version|floor|level|page|rank|total"
    r"|[a-z]+[^isu ]s) \w+|(?:total|avg|average|mean|min|max) .*"
)
"""Among those, the names of a place in a sequence or of a count, as in `week no` and `rooms number`."""
FRAME_INDEX = Hint(r"unnamed.*|index level \d|")
ROW_NUMBER = Hint(r"(?:row |level )?(?:index|idx)|row|rowid|rownames?|unnamed.*|(?:index )?level \d|")
SERIAL = Hint(r"record|obs|name|phone|serial|(?:.* )?(?:key|no|nr|number|ref)")
"""Names that suggest an identifier only if most values are distinct."""
CODE = Hint(
    r"(?:.* )?(?:code|zip|zipcode|postcode|mcc|cpt|hcpcs|drg|naics|nace|icd ?\d*)(?: ?\d)?|.+ cd|merchant category"
    r"|(?:(?:primary|secondary|principal|main|admit\w*) )?(?:diag|diagnosis|dx|procedure)(?: ?\d)?"
)
QUANTITY = _any_word(
    r"length|width|beam|height|depth|draught|draft|weight|mass|tonnage|dwt|gt|teu|capacity|size|area|volume|distance"
    r"|speed|power|displacement|temp\w*|pressure|altitude|elevation|population|price|cost|amount|value|balance|income"
    r"|salary|revenue|sales|fee|limit|score|count|total|age|days|hours|minutes|seconds|kg|km|miles|usd|eur"
    r"|deadweight|grt|nrt|kw|hp|budget|cap|\w*pop|year|reynolds|mach|froude|octane|cetane|atomic"
)
AMOUNT = _any_word(r"amount|amt|price|value|total|cost|spend|spent")
DATE = Hint(r"(?:.* )?(?:\w*date|\w*datum|datetime|timestamp|created|updated|dob)(?: .*)?|(?:.* )?(?:at|on|day|eta|ts)")
TIME = _any_word("time")
ELAPSED = _any_word("duration|length|elapsed|wait|waiting|dwell|delay|lap|runtime|spent|took")
PAST = _any_word(r"\w*birth\w*|born|dob|bday|geb\w*|naissance|nacimiento|founded|built|since")
FUTURE = _any_word(r"expir\w*|matur\w*|due|until|end|ends|renew\w*|valid")
