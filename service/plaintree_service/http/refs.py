"""Names and refs in requests: `churn@3`, `churn@challenger`, or `churn` for `churn@live`."""

import re
from typing import Annotated, NamedTuple

from fastapi import Depends, Path

from plaintree.errors import InputError
from plaintree_service.http.examples import EXAMPLE_MODEL

LIVE, SHADOW = "live", "shadow"
MAX_VERSION = 2**31 - 1
PREDICTION_HEADER = "Plaintree-Prediction-Id"
POLICY_HEADER = "Plaintree-Policy"
MODEL_HEADER = "Plaintree-Model"
"""Names the version that answered."""
_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}"
_ALIAS = r"[A-Za-z][A-Za-z0-9._-]{0,99}"
NAME_PATTERN, ALIAS_PATTERN = f"^{_NAME}$", f"^{_ALIAS}$"
NAME_RULE = "Up to 100 letters, digits, dots, dashes and underscores, starting with a letter or digit."
RETRY_KEY_PATTERN = r"^[ -~]{1,255}$"
ALIAS_RULE = "Up to 100 letters, digits, dots, dashes and underscores, starting with a letter."
_REF = re.compile(rf"({_NAME})(?:@(?:([0-9]{{1,30}})|({_ALIAS})))?")


class Ref(NamedTuple):
    name: str
    label: int | str
    """A version number or an alias."""

    @classmethod
    def parse(cls, text: str) -> "Ref":
        if not (match := _REF.fullmatch(text)):
            raise InputError(f"{text[:120]!r} does not name a model. Write it as churn, churn@3 or churn@challenger.")
        name, version, alias = match.groups()
        return cls(name, int(version) if version else alias or LIVE)

    def __str__(self) -> str:
        return f"{self.name}@{self.label}"


async def _ref(
    ref: Annotated[
        str, Path(description="`churn@3`, `churn@challenger`, or `churn` for `churn@live`.", examples=[EXAMPLE_MODEL])
    ],
) -> Ref:
    return Ref.parse(ref)


PathRef = Annotated[Ref, Depends(_ref)]
PathName = Annotated[str, Path(pattern=NAME_PATTERN, description=NAME_RULE, examples=[EXAMPLE_MODEL])]
PathAlias = Annotated[
    str,
    Path(
        pattern=ALIAS_PATTERN,
        description="Like a name, but starting with a letter.",
        examples=["live"],
    ),
]
