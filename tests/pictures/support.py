"""Models to draw, and what can be read back from a picture."""

from xml.etree import ElementTree

import numpy as np

from plaintree.explain.pictures.gallery import Gallery
from plaintree.explain.pictures.options import RowOptions
from plaintree.fitting import FitSpec, fit_table
from plaintree.table.prepare import prepare
from plaintree.table.table import from_records
from tests.support import MIXED_COLUMNS, MIXED_FEATURES, mixed_rows, records

SVG = "{http://www.w3.org/2000/svg}"
SCRIPT, MATHS, OUTCOME = "<script>alert(1)</script>", "$x$ & \\frac{", '"><img src=x onerror=alert(1)>'
LONG = "the number of days between the announced arrival of the vessel and the departure of the one before it"


def gallery_of(rows, target, **fields):
    table = from_records(rows)
    spec = FitSpec.model_validate({"target": target, "algorithm": "cart", "validation": {"folds": 2}} | fields)
    return Gallery(fit_table(table, spec), lambda: prepare(table, spec))


def mixed_gallery(target, **fields):
    return gallery_of(mixed_rows(400, seed=0), target, features=MIXED_FEATURES, columns=MIXED_COLUMNS, **fields)


def awkward_rows(count=400):
    """Names and labels that are markup, mathematics, very long, or not Latin."""
    rng = np.random.default_rng(0)
    size, days, kind = rng.random(count), rng.integers(0, 30, count), rng.integers(0, 4, count)
    labels = np.array(["<b>bold</b>", "_$1 to $2", "上海市浦东新区外高桥港区", f"a label about {LONG}"])
    score = (size > 0.5) + (days > 10) * 1.0 + kind % 2 + rng.normal(0, 0.2, count)
    outcome = np.where(score > 1.5, "<i>$late$</i>", f"on time, as far as {LONG}")
    return records(**{SCRIPT: size.round(3), LONG: days, MATHS: labels[kind], OUTCOME: outcome})


def drawn(gallery, name="tree", **options):
    return ElementTree.fromstring(gallery.draw(name, RowOptions(**options)).svg)


def texts(element):
    return [text.text for text in element.iter(f"{SVG}text")]


def nodes(picture):
    return {int(group.get("data-node")): group for group in picture.iter(f"{SVG}g") if "data-node" in group.attrib}
