"""A model card: one printable HTML file that tells an auditor what a model is and how it did."""

import json
from collections.abc import Mapping
from hashlib import sha256
from importlib.resources import files

from jinja2 import Environment, StrictUndefined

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
_METRIC_NAMES = {"auc": "AUC", "rmse": "RMSE", "mae": "MAE", "r2": "R²"}


def model_card(gallery: Gallery, name: str, facts: Mapping[str, str] | None = None) -> str:
    """`facts` are extra rows for the summary table, such as when the version was created."""
    model, report = gallery.model, gallery.report
    # A card is passed around, so it leaves out the pictures that reveal individual rows.
    private = {PictureName.REGIONS, PictureName.SPLIT, *[PictureName.PREDICTIONS] * model.from_format_1}
    shown = [info.name for info in gallery.listing().pictures if info.name not in private]
    pictures = {kind: gallery.draw(kind).svg for kind in shown}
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
        reliability=gallery.reliability,
        performances=report.targets or {None: report},
        meanings={key: field.description for key, field in Metrics.model_fields.items()},
        page=list_page(model) if model.has_lines else None,
        listing=list_rules(model) if (len(model.trees) == 1 or model.joins) and not model.has_lines else None,
        max_rules=MAX_RULES,
        tree=pictures.get(PictureName.PAGE if model.has_lines else PictureName.TREE) if len(model.trees) == 1 else None,
        charts=[svg for kind, svg in pictures.items() if kind not in (PictureName.TREE, PictureName.PAGE)],
    )
