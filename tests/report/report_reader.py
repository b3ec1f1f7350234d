"""A saved report, read back with other parsers than those that wrote it."""

import base64
import csv
from xml.etree import ElementTree

from bs4 import BeautifulSoup

ODD_NAMES = ["<script>alert(1)</script>", "$x$", "=SUM(A1)", "_会议室 $\\frac{$"]


def soup(report):
    return BeautifulSoup(report.html, "html.parser")


def titles(report):
    return [heading.text for heading in soup(report).select("h2")]


def tiles(report):
    return {tile.dt.text: tile.dd.text for tile in soup(report).select(".tiles div")}


def rows(report, title):
    section = soup(report).find("h2", string=title).find_parent("section")
    return [[cell.text for cell in row.select("td")] for row in section.select("tbody tr")]


def figure_texts(report, name):
    """Each piece of text in a figure of the page."""
    source = soup(report).select_one(f"#{name} img")["src"]
    drawing = ElementTree.fromstring(base64.b64decode(source.partition(",")[2]))
    assert not [node for node in drawing.iter() if node.tag.endswith("script")]
    return [node.text for node in drawing.iter("{http://www.w3.org/2000/svg}text")]


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def formulas(folder):
    """Every cell, in any CSV file under `folder`, that a spreadsheet would run."""
    cells = [cell for path in folder.rglob("*.csv") for row in table(path) for cell in row]
    assert cells
    return [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@")) and _is_text(cell)]


def _is_text(cell):
    try:
        float(cell)
    except ValueError:
        return True
    return False
