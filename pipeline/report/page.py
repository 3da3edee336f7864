"""One self-contained HTML page, made of sections. Every string in it is escaped."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from pipeline.support.files import write_text


@dataclass(frozen=True)
class Section:
    title: str
    text: str
    header: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    png: bytes | None = None
    lead: str = ""  # stands out, before the text
    points: Sequence[tuple[str, str]] = ()  # a bold start and the rest; `this` is code


def write_page(path: Path, title: str, sections: Sequence[Section], *, simulated: bool) -> None:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    template = environment.get_template("page.html")
    write_text(path, template.render(title=title, sections=sections, simulated=simulated))
