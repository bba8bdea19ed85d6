"""Filling a template. It escapes all text, and puts plotly inside the page."""

from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from plotly.offline import get_plotlyjs

from dashboards import phrases
from dashboards.pages.strips import strip_of


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"default": vars, "separators": (",", ":")}
    templates.globals |= {"plotly": get_plotlyjs(), "phrases": phrases, "strip_of": strip_of}
    templates.globals["zip"] = zip
    return templates


def render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(values)
