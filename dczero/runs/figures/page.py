"""A report as one HTML file, which loads nothing. All text in it is escaped."""

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import NamedTuple

import jinja2
from matplotlib.figure import Figure

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{{ title }}</title>
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #222;
 max-width: 46rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem; line-height: 1.3 } h2 { font-size: 1.1rem; margin-top: 2rem }
figure { margin: 1.5rem 0 } img { max-width: 100%; max-height: 21rem }
figcaption, caption, .source { color: #555 }
table { border-collapse: collapse; min-width: 24rem } caption { text-align: left }
td, th { padding: 0.2rem 0 0.2rem 1rem; text-align: right; border-bottom: 1px solid #ddd }
td:first-child, th:first-child { text-align: left; padding-left: 0 } p, li { overflow-wrap: anywhere }
</style>
<p class="source">{{ title }}</p>
{% for section in sections %}
{% if loop.first %}<h1>{{ section.answer }}</h1>{% else %}<h2>{{ section.answer }}</h2>{% endif %}
{% for caption, picture in section.pictures.items() %}
<figure><img alt="{{ caption }}" src="data:image/png;base64,{{ encode(picture).decode() }}">
<figcaption>{{ caption }}</figcaption></figure>
{% endfor %}
{% set name, columns, rows = section.table %}
<table><caption>{{ name }}</caption>
<tr>{% for column in columns %}<th>{{ column }}</th>{% endfor %}</tr>
{% for row in rows %}<tr>{% for cell in row %}<td>{{ cell }}</td>{% endfor %}</tr>{% endfor %}
</table>
<ul>{% for line in section.findings %}<li>{{ line }}</li>{% endfor %}</ul>
{% endfor %}
<h2>What the log cannot know</h2>
<ul>{% for line in limits %}<li>{{ line }}</li>{% endfor %}</ul>
</html>
"""


CAUSES = "A log shows causes only if the system chose its actions from what the log holds."


class Section(NamedTuple):
    answer: str
    pictures: Mapping[str, bytes]  # PNG files, by their captions
    table: tuple[str, list[str], list[list[str]]]  # its title, columns and rows
    findings: Sequence[str]


def page(title: str, sections: Sequence[Section], limits: Sequence[str]) -> str:
    template = jinja2.Template(_PAGE, autoescape=True)
    return template.render(title=title, sections=sections, limits=limits, encode=base64.b64encode)


def file_names(files: Sequence[object]) -> str:
    """Without their folders, since the page is for others to read."""
    names = [PurePath(str(each)).name for each in files[:3]]
    return ", ".join([*names, "…"] if len(files) > 3 else names) or "a table"


def as_png(figure: Figure) -> bytes:
    figure.savefig(picture := io.BytesIO(), dpi=150, format="png")
    return picture.getvalue()
