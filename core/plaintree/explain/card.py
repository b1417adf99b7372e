"""A model card: one printable HTML file that tells an auditor what a model is and how it did."""

import json
import re
from collections.abc import Mapping
from hashlib import sha256
from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from plaintree.assess.comparison import Comparison
from plaintree.assess.reliability import Reliability
from plaintree.assess.stability import Stability
from plaintree.explain import summary, wording
from plaintree.explain.page import list_page
from plaintree.explain.pictures import style
from plaintree.explain.pictures.gallery import Gallery
from plaintree.explain.pictures.options import PictureName
from plaintree.explain.rules import list_rules
from plaintree.learners.registry import LEARNERS
from plaintree.model.assessment import Metrics
from plaintree.model.document import to_json
from plaintree.table.schema import label_text

MAX_RULES = 1000
GRAVE_CODES = frozenset({"no_skill", "leakage", "worse_than_folds", "no_better_than_announced"})
"""The warnings that speak against using a model. The console has the same two sets."""
ROUTINE_CODES = frozenset(
    """identifier free_text empty_column nested_column unusable_column merged_columns numbers_as_labels merged_labels
    padded_numbers missing_mark stand_in_date several_offsets unit encoding skipped_rows copied_rows missing_target
    zero_weight counted_cases default_group history_possible calendar_trend large_tree early_stopping
    no_end cancelled recalibrated""".split()  # noqa: SIM905
)
"""Those that only say how the table was used."""
_VERDICTS = {
    "unreliable": "Its scores are unreliable",
    "no_better_than_constant": "It is no better than one constant answer",
    "unstable": "Its single predictions are unstable",
}
_ADVICE = re.compile(r"(?<=\.) [A-Z][^.`']*`.*", re.DOTALL)
"""A note ends with the settings that would change it, which are no use to whoever signs the card."""
_AUC = "How often a row with the outcome scores higher than one without. 0.5 is guessing, and 1 is perfect."
_METRIC_NAMES = {"auc": "AUC", "rmse": "RMSE", "mae": "MAE", "r2": "R²"}


def _bad_verdicts(
    reliability: Reliability | None, stability: Stability | None, comparison: Comparison | None
) -> list[str]:
    results = [result for result in (reliability, stability) if result]
    verdicts = [f"{_VERDICTS[result.verdict]}. {result.message}" for result in results if result.verdict in _VERDICTS]
    if better := [each.name for each in (comparison.contenders if comparison else ()) if each.verdict == "better"]:
        verdicts.append(f"Other methods did clearly better on the same rows: {', '.join(better)}.")
    return verdicts


def model_card(
    gallery: Gallery,
    name: str,
    facts: Mapping[str, str] | None = None,
    table: str = "",
    stability: Stability | None = None,
    comparison: Comparison | None = None,
) -> str:
    """`facts` are extra rows, such as when the version was created. `table` names what it was fitted on."""
    model, report = gallery.model, gallery.report
    # A card is passed around, so it leaves out the pictures that reveal individual rows.
    private = {PictureName.REGIONS, PictureName.SPLIT, *[PictureName.PREDICTIONS] * model.from_format_1}
    shown = [info.name for info in gallery.listing().pictures if info.name not in private]
    pictures = {kind: gallery.draw(kind).svg for kind in shown}
    metrics = model.metrics.model_dump() if model.metrics else {}
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {
        "number": style.number,
        "percent": wording.percent,
        "label": label_text,
        "of": summary.format_recurrence,
        "score_name": lambda key: _METRIC_NAMES.get(key, key.replace("_", " ").capitalize()),
        "json": lambda value: json.dumps(value, ensure_ascii=False),
    }
    template = environment.from_string(files(__package__).joinpath("card.html").read_text(encoding="utf-8"))
    return template.render(
        name=name,
        facts=facts or {},
        model=model,
        learner=LEARNERS.get(model.algorithm),
        fingerprint=sha256(to_json(model)).hexdigest(),
        report=report,
        table=table,
        folds=metrics.get("folds") or 0,
        verdict=summary.format_verdict(metrics, map(dict, model.warnings), model.schema.target_unit),
        grave=[warning.message for warning in model.warnings if warning.code in GRAVE_CODES]
        + _bad_verdicts(gallery.reliability, stability, comparison),
        cautions=[warning.message for warning in model.warnings if warning.code not in GRAVE_CODES | ROUTINE_CODES],
        notes=[_ADVICE.sub("", warning.message) for warning in model.warnings if warning.code in ROUTINE_CODES],
        reliability=gallery.reliability,
        stability=stability,
        performances=report.targets or {None: report},
        meanings={key: field.description for key, field in Metrics.model_fields.items()} | {"auc": _AUC},
        page=list_page(model) if model.has_lines else None,
        listing=list_rules(model) if (len(model.trees) == 1 or model.joins) and not model.has_lines else None,
        max_rules=MAX_RULES,
        tree=pictures.get(PictureName.PAGE if model.has_lines else PictureName.TREE) if len(model.trees) == 1 else None,
        charts=[svg for kind, svg in pictures.items() if kind not in (PictureName.TREE, PictureName.PAGE)],
    )
