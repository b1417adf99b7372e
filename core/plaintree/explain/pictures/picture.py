"""Turn a matplotlib figure into a `Picture`: SVG that is safe to embed in a page, and can be saved as PNG or PDF.

`Canvas` builds such a figure from shapes at given positions, for pictures that have no axes.
"""

import math
import re
import warnings
from collections.abc import Iterator, Sequence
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
from plaintree.explain.pictures.style import BORDER, DIMMED, INK, SIZE, fonts_for, printable, shared_style, tint

# Text is measured in DejaVu Sans, which matplotlib carries. None of these is wider, so nothing overflows.
_SVG_FONTS = "Inter, 'Segoe UI', 'Helvetica Neue', Arial, sans-serif"
_REFERENCE = re.compile(r"(?:url\()?#([\w-]+)\)?")
_LONG_DECIMAL = re.compile(r"(\.\d\d)\d+")
_PNG_DPI = 216
_MAX_PIXELS, _MAX_SIDE = 40_000_000, 32_000
"""A huge tree gets a lower resolution, to bound memory and stay within what image viewers open."""

Point = tuple[float, float]
LINE_HEIGHT = 15


class Group(Artist):
    """Artists that become one SVG element, with a tooltip and with attributes by which a page can find it."""

    def __init__(self, gid: str, tooltip: str = "", dimmed: bool = False) -> None:
        super().__init__()
        self.set_gid(gid)
        self.members: list[Artist] = []
        self.attributes: dict[str, str] = {}
        self.tooltip, self.dimmed = tooltip, dimmed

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
        with shared_style():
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


def to_picture(figure: Figure, title: str, groups: Sequence[Group] = ()) -> Picture:
    """Render the figure as SVG without style sheets or `style` attributes, which a Content-Security-Policy blocks."""
    figure.savefig(written := StringIO(), format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    root = ElementTree.fromstring(written.getvalue())
    elements, group_by_id = list(root.iter()), {group.get_gid(): group for group in groups}
    linked = {name for element in elements for value in element.attrib.values() for name in _REFERENCE.findall(value)}
    for element in elements:
        _simplify(element)
        name = element.get("id", "")
        if name not in linked:  # Every figure has an `axes_1`, and a page may hold several.
            element.attrib.pop("id", None)
        if group := group_by_id.get(name):
            element.attrib.update(group.attributes)
            _add_title(element, group.tooltip)
    width, height = (round(float(size)) for size in root.attrib["viewBox"].split()[2:])
    root.attrib = {
        "xmlns": "http://www.w3.org/2000/svg",
        "width": str(width),
        "height": str(height),
        "viewBox": f"0 0 {width} {height}",
        "role": "img",
        "font-family": _SVG_FONTS,
        "stroke-linejoin": "round",
    }
    _add_title(root, title)
    return Picture(title, ElementTree.tostring(root, encoding="unicode"), figure)


def _simplify(element: Element) -> None:
    """Drop namespaces and metadata, turn `style` into presentation attributes, and shorten coordinates."""
    element[:] = [child for child in element if _local_name(child.tag) not in ("style", "metadata")]
    element.tag, element.tail = _local_name(element.tag), None
    if element.tag != "text":
        element.text = None
    attributes = {_local_name(name): value for name, value in element.attrib.items()}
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


def _local_name(name: str) -> str:
    return name.rpartition("}")[2]


def _add_title(element: Element, text: str) -> None:
    if text:
        title = Element("title")
        title.text = "\n".join(map(printable, text.split("\n")))
        element.insert(0, title)


class Canvas:
    """Draws at coordinates in points from the top left. The figure's size is given last, once the layout is known."""

    def __init__(self) -> None:
        self._figure, self._flip_y = Figure(), Affine2D()
        self._transform = self._flip_y + (Affine2D().scale(1 / 72) + self._figure.dpi_scale_trans)
        self._groups, self._open_groups = list[Group](), [Group("canvas")]
        self._figure.add_artist(self._open_groups[0])

    @contextmanager
    def group(self, tooltip: str = "", dimmed: bool = False, **attributes: object) -> Iterator[None]:
        """What is drawn inside the block becomes one SVG element. `data_node=3` gives it `data-node="3"`."""
        attributes["opacity"] = DIMMED if dimmed else None
        group = Group(f"group-{len(self._groups)}", tooltip, dimmed)
        group.attributes = {
            name.replace("_", "-"): str(value) for name, value in attributes.items() if value is not None
        }
        self._add(group)
        self._groups.append(group)
        self._open_groups.append(group)
        yield
        self._open_groups.pop()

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
        properties: dict[str, Any] = {"facecolor": fill, "edgecolor": edge, "linewidth": 1}
        if radius:
            self._add(FancyBboxPatch((x, y), width, height, f"round,pad=0,rounding_size={radius}", **properties))
        else:
            self._add(Rectangle((x, y), width, height, **properties))

    def area(self, points: Sequence[Point], fill: str) -> None:
        self._add(Polygon(points, facecolor=fill, edgecolor="none"))

    def line(self, start: Point, end: Point, colour: str = BORDER, width: float = 1) -> None:
        self._add(PathPatch(Outline([start, end]), fill=False, edgecolor=colour, linewidth=width))

    def ribbon(self, start: Point, bend: float, end: Point, colour: str, width: float, dotted: bool = False) -> None:
        """An S-curve `bend` wide from `start` to the height of `end`, and then a horizontal line to `end`."""
        (x, y), end_y = start, end[1]
        points = [(x - 0.5, y), (x + 0.7 * bend, y), (x + 0.3 * bend, end_y), (x + bend, end_y), end]
        path = Outline(points, [Outline.MOVETO, Outline.CURVE4, Outline.CURVE4, Outline.CURVE4, Outline.LINETO])
        self._add(PathPatch(path, fill=False, edgecolor=colour, linewidth=width, linestyle=":" if dotted else "-"))

    def picture(self, width: float, height: float, title: str) -> Picture:
        self._figure.set_size_inches(round(width) / 72, round(height) / 72)
        self._flip_y.scale(1, -1).translate(0, round(height))
        return to_picture(self._figure, title, self._groups)

    def _add(self, artist: Artist) -> None:
        artist.set_figure(self._figure)
        artist.set_transform(self._transform)
        self._open_groups[-1].members.append(artist)
