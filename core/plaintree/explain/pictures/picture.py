"""Turn a matplotlib figure into a `Picture`: SVG that is safe to embed in a page, and can be saved as PNG or PDF.

`Canvas` builds such a figure from shapes at given positions, for pictures that have no axes.
"""

import math
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from io import BytesIO, StringIO
from pathlib import Path
from typing import Any, Literal
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from matplotlib.artist import Artist
from matplotlib.backend_bases import RendererBase
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch, Patch, PathPatch, Polygon, Rectangle
from matplotlib.path import Path as Outline
from matplotlib.text import Text
from matplotlib.transforms import Affine2D

from plaintree.errors import InputError
from plaintree.explain.pictures.style import DIMMED, INK, RULE, SIZE, fonts_for, house_style, printable, tint

# Text is measured in DejaVu Sans, which matplotlib carries. None of these is wider, so nothing overflows.
_FONTS = "Inter, 'Segoe UI', 'Helvetica Neue', Arial, sans-serif"
_REFERENCE = re.compile(r"(?:url\()?#([\w-]+)\)?")
_LONG_DECIMAL = re.compile(r"(\.\d\d)\d+")
_PNG_DPI = 216
_MAX_PIXELS, _MAX_SIDE = 40_000_000, 32_000
"""A huge tree gets a lower resolution, to bound memory and stay within what image viewers open."""
Point = tuple[float, float]
LINE = 15
"""The height of a line of text."""


class Group(Artist):
    """Artists that become one SVG element."""

    def __init__(self, gid: str, dimmed: bool = False) -> None:
        super().__init__()
        self.set_gid(gid)
        self.members: list[Artist] = []
        self.dimmed = dimmed

    def get_children(self) -> list[Artist]:
        return self.members

    def draw(self, renderer: RendererBase) -> None:
        renderer.open_group("group", self.get_gid())
        for member in self.members:
            member.draw(renderer)
        renderer.close_group("group")

    def apply_dimming(self) -> None:
        """Blend the members' colours with white, since matplotlib has nothing like SVG's opacity of a group."""
        for artist in self.findobj() if self.dimmed else ():
            if isinstance(artist, Text):
                artist.set_color(tint(artist.get_color(), DIMMED))
            elif isinstance(artist, Patch):
                fill, edge = artist.get_facecolor(), artist.get_edgecolor()
                artist.set_facecolor((tint(fill, DIMMED), to_rgba(fill)[3]))
                artist.set_edgecolor((tint(edge, DIMMED), to_rgba(edge)[3]))
        self.dimmed = False


@dataclass(frozen=True)
class Picture:
    """A notebook displays it, and `save` writes it to a file."""

    title: str
    svg: str = field(repr=False)
    _figure: Figure = field(repr=False, compare=False)

    def save(self, path: str | Path) -> None:
        """Write SVG, PNG or PDF, as the suffix of `path` says."""
        path = Path(path)
        suffix = path.suffix.lower()
        if suffix not in (".svg", ".png", ".pdf"):
            raise InputError.about("path", f"Cannot save as {path.name!r}. End the name in .svg, .png or .pdf.")
        path.write_bytes(self.svg.encode() if suffix == ".svg" else self._render(suffix[1:]))

    def _render(self, file_format: str) -> bytes:
        figure, output = self._figure, BytesIO()
        width, height = figure.get_size_inches()
        dpi = min(_PNG_DPI, math.sqrt(_MAX_PIXELS / (width * height)), _MAX_SIDE / max(width, height))
        # Without a date, the same picture gives the same bytes.
        metadata = {"Title": printable(self.title)} | ({"CreationDate": None} if file_format == "pdf" else {})
        with house_style():
            for group in figure.findobj(Group):
                group.apply_dimming()
            texts = figure.findobj(Text)
            families, lacking = fonts_for("".join(text.get_text() for text in texts))
            for text in texts:
                text.set_fontfamily(families)
            if len(families) == 1:  # The SVG's layout holds, and would drift a little with each new pass.
                figure.set_layout_engine("none")
            figure.savefig(output, format=file_format, dpi=dpi, metadata=metadata)
        if lacking:
            message = f"No installed font has {lacking[:10]!r}, so boxes are drawn. Install one, or save as .svg."
            warnings.warn(message, stacklevel=3)
        return output.getvalue()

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
    return Picture(title, ElementTree.tostring(root, encoding="unicode"), figure)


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


class Canvas:
    def __init__(self) -> None:
        self._figure, self._downwards = Figure(), Affine2D()
        # Coordinates are points, whatever the resolution of the output.
        self._transform = self._downwards + (Affine2D().scale(1 / 72) + self._figure.dpi_scale_trans)
        self._open = [Group("canvas")]
        self._marks: dict[str, Mark] = {}
        self._figure.add_artist(self._open[0])

    @contextmanager
    def group(self, tooltip: str = "", dimmed: bool = False, **attributes: object) -> Iterator[None]:
        """What is drawn meanwhile becomes one element. `data_node=3` gives it `data-node="3"`."""
        group = Group(gid := f"mark-{len(self._marks)}", dimmed)
        attributes["opacity"] = DIMMED if dimmed else None
        named = {name.replace("_", "-"): str(value) for name, value in attributes.items() if value is not None}
        self._marks[gid] = Mark(tooltip, named)
        self._add(group)
        self._open.append(group)
        yield
        self._open.pop()

    def text(
        self,
        x: float,
        middle: float,
        text: str,
        colour: str = INK,
        size: float = SIZE,
        bold: bool = False,
        align: Literal["left", "center", "right"] = "left",
    ) -> None:
        weight = "bold" if bold else "normal"
        self._add(Text(x, middle + 0.36 * size, text, color=colour, size=size, weight=weight, ha=align))

    def box(
        self, x: float, y: float, width: float, height: float, fill: str, radius: float = 0, edge: str = "none"
    ) -> None:
        look: dict[str, Any] = {"facecolor": fill, "edgecolor": edge, "linewidth": 1}
        if radius:
            self._add(FancyBboxPatch((x, y), width, height, f"round,pad=0,rounding_size={radius}", **look))
        else:
            self._add(Rectangle((x, y), width, height, **look))

    def area(self, points: Sequence[Point], fill: str) -> None:
        self._add(Polygon(points, facecolor=fill, edgecolor="none"))

    def line(self, start: Point, end: Point, colour: str = RULE, width: float = 1) -> None:
        self._add(PathPatch(Outline([start, end]), fill=False, edgecolor=colour, linewidth=width))

    def ribbon(self, start: Point, bend: float, end: Point, colour: str, width: float, dotted: bool = False) -> None:
        """Leaves `start` to the right, swings to the height of `end` within `bend`, and runs level from there."""
        (x, y), level = start, end[1]
        points = [(x - 0.5, y), (x + 0.7 * bend, y), (x + 0.3 * bend, level), (x + bend, level), end]
        path = Outline(points, [Outline.MOVETO, Outline.CURVE4, Outline.CURVE4, Outline.CURVE4, Outline.LINETO])
        self._add(PathPatch(path, fill=False, edgecolor=colour, linewidth=width, linestyle=":" if dotted else "-"))

    def picture(self, width: float, height: float, title: str) -> Picture:
        self._figure.set_size_inches(round(width) / 72, round(height) / 72)
        self._downwards.scale(1, -1).translate(0, round(height))
        return picture_of(self._figure, title, self._marks)

    def _add(self, artist: Artist) -> None:
        artist.set_figure(self._figure)
        artist.set_transform(self._transform)
        self._open[-1].members.append(artist)
