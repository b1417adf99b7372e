"""The parts of a route's path that name a model."""

from typing import Annotated

from fastapi import Depends, Path

from plaintree_service.http.refs import NAME_PATTERN, NAME_RULE, Ref


async def _ref(
    ref: Annotated[
        str, Path(description="`churn@3`, `churn@challenger`, or `churn` for `churn@live`.", examples=["churn"])
    ],
) -> Ref:
    return Ref.parse(ref)


PathRef = Annotated[Ref, Depends(_ref)]
PathName = Annotated[str, Path(pattern=NAME_PATTERN, description=NAME_RULE, examples=["churn"])]
