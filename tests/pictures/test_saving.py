"""A saved picture has the format that its name says, and shows what the SVG shows."""

import pickle
import re
import zlib
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.image import imread

from plaintree.errors import InputError
from plaintree.explain.pictures.options import PictureOptions
from plaintree.explain.pictures.picture import Canvas
from plaintree.explain.pictures.style import BLUE, DIMMED, INK, shared_style
from tests.pictures.support import MATHS, SVG, gallery_of, mixed_gallery, nodes
from tests.support import records


@pytest.fixture(scope="module")
def gallery():
    return mixed_gallery("late", params={"max_depth": 2})


def saved(picture, path):
    picture.save(path)
    return path


def size(picture):
    root = ElementTree.fromstring(picture.svg)
    return int(root.get("width")), int(root.get("height"))


def pdf_streams(path):
    streams = re.findall(rb"stream\n(x\x9c.*?)\nendstream", path.read_bytes(), re.DOTALL)
    return b"".join(map(zlib.decompress, streams))


@pytest.mark.parametrize(
    ("name", "magic"),
    [("a.svg", b"<svg"), ("a.SVG", b"<svg"), ("a.png", b"\x89PNG\r\n"), ("a.svg.Png", b"\x89PNG"), ("a.PDF", b"%PDF-")],
)
def test_the_suffix_chooses_the_format(gallery, tmp_path, name, magic):
    gallery.draw("importance").save(str(tmp_path / name))
    assert (tmp_path / name).read_bytes().startswith(magic)


@pytest.mark.parametrize("name", ["tree.jpg", "tree", "tree.png.txt"])
def test_another_suffix_is_refused_and_the_file_is_left_alone(gallery, tmp_path, name):
    (tmp_path / name).write_text("kept")
    with pytest.raises(InputError, match=r"\.svg, \.png or \.pdf"):
        gallery.draw("importance").save(tmp_path / name)
    assert (tmp_path / name).read_text() == "kept"


@pytest.mark.parametrize("name", ["tree", "regions", "roc"])
def test_a_png_is_opaque_and_filled_up_to_a_white_margin_and_a_pdf_has_the_same_size(gallery, tmp_path, name):
    picture = pickle.loads(pickle.dumps(gallery.draw(name)))
    (width, height), pixels = size(picture), imread(saved(picture, tmp_path / "a.png"))
    assert pixels.shape[:2] == pytest.approx((3 * height, 3 * width), abs=1)
    assert (pixels[..., 3] == 1).all()
    rows, columns = np.nonzero(pixels.min(axis=2) < 1)
    margins = np.array([rows.min(), columns.min(), 3 * height - rows.max(), 3 * width - columns.max()]) / 3
    assert ((margins > 2) & (margins < 30)).all()
    page = re.search(rb"/MediaBox \[ 0 0 (\S+) (\S+) \]", saved(picture, tmp_path / "a.pdf").read_bytes())
    assert tuple(map(float, page.groups())) == pytest.approx((width, height))


@pytest.mark.parametrize("name", ["a.png", "a.pdf"])
def test_saving_again_gives_the_same_bytes(gallery, tmp_path, name):
    picture = gallery.draw("regions")
    assert saved(picture, tmp_path / name).read_bytes() == saved(picture, tmp_path / name).read_bytes()


def test_a_png_dims_what_lies_off_the_path_as_the_svg_does(gallery, tmp_path):
    picture = gallery.draw("tree", PictureOptions(rule=1))
    picture.save(tmp_path / "first.pdf")  # Saving twice must not dim twice.
    pixels = imread(saved(picture, tmp_path / "a.png"))
    leaves = [group for group in nodes(ElementTree.fromstring(picture.svg)).values() if group.get("data-rule")]
    assert {leaf.get("opacity") for leaf in leaves} == {None, str(DIMMED)}
    for leaf in leaves:
        badge = next(path for path in leaf.iter(f"{SVG}path") if path.get("fill") == INK)
        x, y = map(float, badge.get("d").split()[1:3])
        expected = 1 - float(leaf.get("opacity", 1)) * (1 - np.array(to_rgb(INK)))
        assert pixels[round(3 * (y + 2)), round(3 * x), :3] == pytest.approx(expected, abs=0.01)


def test_users_text_is_not_read_as_mathematics(tmp_path):
    gallery = gallery_of(records(**{MATHS: np.arange(40), "y": np.arange(40) // 20 * 1.5}), "y", task="regression")
    for name in ("importance", "dependence"):
        assert imread(saved(gallery.draw(name), tmp_path / "a.png")).min() < 1
        assert b"0024" in pdf_streams(saved(gallery.draw(name), tmp_path / "a.pdf"))  # The font maps a glyph to "$".


def test_a_character_that_no_font_has_gives_one_warning(tmp_path):
    with shared_style():
        (canvas := Canvas()).text(10, 10, "a \U000dfff0\U000dfff1")
        picture = canvas.picture(100, 20, "Unassigned characters")
    with pytest.warns(UserWarning, match="No installed font") as caught:
        picture.save(tmp_path / "a.png")
    assert len(caught) == 1


def test_a_huge_picture_gets_a_lower_resolution(tmp_path):
    with shared_style():
        (canvas := Canvas()).box(0, 49_000, 100, 1000, BLUE)
        picture = canvas.picture(100, 50_000, "A tall tree")
    pixels = imread(saved(picture, tmp_path / "a.png"))
    assert pixels.shape[:2] == pytest.approx((32_000, 64), abs=1)
    assert pixels[-10, 30, :3] == pytest.approx(to_rgb(BLUE), abs=0.01)
