"""From a matplotlib figure to SVG that can stand inside any page."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from io import StringIO
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from matplotlib.figure import Figure

from plaintree.explain.pictures.text import printable

# Text is measured in DejaVu Sans, which matplotlib carries. None of these is wider, so nothing overflows.
_FONTS = "Inter, 'Segoe UI', 'Helvetica Neue', Arial, sans-serif"
_REFERENCE = re.compile(r"(?:url\()?#([\w-]+)\)?")
_LONG_DECIMAL = re.compile(r"(\.\d\d)\d+")


@dataclass(frozen=True)
class Picture:
    """A notebook shows it as it is."""

    title: str
    svg: str = field(repr=False)

    def save(self, path: str | Path) -> None:
        Path(path).write_text(self.svg, encoding="utf-8")

    def _repr_svg_(self) -> str:
        return self.svg


@dataclass(frozen=True)
class Mark:
    """What an artist's element gets besides its shape: a tooltip, and attributes by which a page can find it."""

    tooltip: str = ""
    attributes: Mapping[str, str] = field(default_factory=dict)


def picture_of(figure: Figure, title: str, marks: Mapping[str, Mark] | None = None) -> Picture:
    """`marks` go by the artists' `gid`. The result has no style sheet or attribute, which a strict page would block."""
    figure.savefig(written := StringIO(), format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    root = ElementTree.fromstring(written.getvalue())
    elements = list(root.iter())
    linked = {found[1] for of in elements for value in of.attrib.values() for found in _REFERENCE.finditer(value)}
    for element in elements:
        _simplify(element)
        name = element.get("id", "")
        if name not in linked:  # Every figure has an `axes_1`, and a page may hold several.
            element.attrib.pop("id", None)
        if mark := (marks or {}).get(name):
            element.attrib.update(mark.attributes)
            _name(element, mark.tooltip)
    width, height = (round(float(size)) for size in root.attrib["viewBox"].split()[2:])
    root.attrib = {
        "xmlns": "http://www.w3.org/2000/svg",
        "width": str(width),
        "height": str(height),
        "viewBox": f"0 0 {width} {height}",
        "role": "img",
        "font-family": _FONTS,
        "stroke-linejoin": "round",
    }
    _name(root, title)
    return Picture(title, ElementTree.tostring(root, encoding="unicode"))


def _simplify(element: Element) -> None:
    element[:] = [child for child in element if _local(child.tag) not in ("style", "metadata")]
    element.tag, element.tail = _local(element.tag), None
    if element.tag != "text":
        element.text = None
    attributes = {_local(name): value for name, value in element.attrib.items()}
    for declaration in filter(None, attributes.pop("style", "").split(";")):
        name, _, value = declaration.partition(":")
        attributes[name.strip()] = value.strip()
    for name in ("font-family", "white-space", "space"):
        attributes.pop(name, None)
    if "font-weight" in attributes:  # DejaVu has no semibold, which reads better in the fonts that do.
        attributes["font-weight"] = "600"
    if attributes.get("transform", "").startswith("rotate(-0 "):
        del attributes["transform"]
    for name in attributes.keys() & {"d", "x", "y"}:
        attributes[name] = _LONG_DECIMAL.sub(r"\1", " ".join(attributes[name].split()))
    element.attrib = attributes


def _local(name: str) -> str:
    return name.rpartition("}")[2]


def _name(element: Element, text: str) -> None:
    if text:
        title = Element("title")
        title.text = "\n".join(map(printable, text.split("\n")))
        element.insert(0, title)
