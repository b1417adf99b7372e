"""Drawing at given pixels, from the top left, for pictures that work out their own size."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch, PathPatch, Polygon, Rectangle
from matplotlib.path import Path
from matplotlib.text import Text
from matplotlib.transforms import Affine2D

from plaintree.explain.pictures.style import DIMMED, INK, RULE
from plaintree.explain.pictures.svg import Group, Mark, Picture, picture_of
from plaintree.explain.pictures.text import SIZE

Point = tuple[float, float]
LINE = 15
"""The height of a line of text."""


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
        self._add(PathPatch(Path([start, end]), fill=False, edgecolor=colour, linewidth=width))

    def ribbon(self, start: Point, bend: float, end: Point, colour: str, width: float, dotted: bool = False) -> None:
        """Leaves `start` to the right, swings to the height of `end` within `bend`, and runs level from there."""
        (x, y), level = start, end[1]
        points = [(x - 0.5, y), (x + 0.7 * bend, y), (x + 0.3 * bend, level), (x + bend, level), end]
        path = Path(points, [Path.MOVETO, Path.CURVE4, Path.CURVE4, Path.CURVE4, Path.LINETO])
        self._add(PathPatch(path, fill=False, edgecolor=colour, linewidth=width, linestyle=":" if dotted else "-"))

    def picture(self, width: float, height: float, title: str) -> Picture:
        self._figure.set_size_inches(round(width) / 72, round(height) / 72)
        self._downwards.scale(1, -1).translate(0, round(height))
        return picture_of(self._figure, title, self._marks)

    def _add(self, artist: Artist) -> None:
        artist.set_figure(self._figure)
        artist.set_transform(self._transform)
        self._open[-1].members.append(artist)
