"""What a comparison of methods comes to, in words."""

from collections.abc import Iterator

from plaintree.assess.comparison import Comparison, Contender, verdict_on
from plaintree.explain.matchup import size_text


def conclude(comparison: Comparison) -> str | None:
    contenders = comparison.contenders
    if len(contenders) < 2 or any("skill" not in contender.metrics for contender in contenders):
        return None
    return " ".join(_sentences(contenders[0], sorted(contenders[1:], key=_skill, reverse=True)))


def _skill(contender: Contender) -> float:
    return contender.metrics["skill"].value


def _sentences(own: Contender, others: list[Contender]) -> Iterator[str]:
    """`others` has the most skilful first."""
    if all(verdict_on(contender.metrics["skill"]) != "better" for contender in (own, *others)):
        yield "No method is measurably better than always giving the same answer. Try other columns or more rows."
        return
    if not (better := [contender for contender in others if contender.verdict == "better"]):
        yield f"No other method is clearly better than this model, whose skill is {_skill(own):z.3f}."
        yield f"The best of them, {others[0].name}, has {_skill(others[0]):z.3f}."
        return
    best, methods = better[0], f"{len(better)} methods are" if better[1:] else "One method is"
    yield f"{methods} clearly better than this model, whose skill is {_skill(own):z.3f}."
    yield f"The best, {best.name}, has {_skill(best):z.3f}."
    if best.yardstick:
        yield "It is a yardstick, and cannot be served here."
    elif best.size and best.size.trees > 1:
        yield f"It has {size_text(best.size)}, so it cannot be read as one page."
    for contender in better:
        if contender.size and contender.size.trees == 1:
            subject = "It" if contender is best else f"At {_skill(contender):z.3f}, {contender.name} also gains, and"
            yield f"{subject} can be read: it has about {size_text(contender.size)}."
            return
    yield "No single page or tree is clearly better."
