"""What the API page's examples are about: the model of `plaintree serve --example`, or the one that they fit."""

from typing import Any

# Not `churn`: a user's own first `churn` would be a second version, and the simulated one would go on answering.
EXAMPLE_MODEL = "example"


def example_rows(months: range) -> Any:
    return [
        {"months": month, "plan": plan, "left": "yes" if month < 12 and plan == "basic" else "no"}
        for month in months
        for plan in ("basic", "plus")
    ]
