"""The templates. Whatever goes into one is escaped, so that a user's text stays text."""

import operator
import re
from typing import Any

import jinja2
from markupsafe import Markup, escape

from backtest.reports import labels, wording

SIGNATURE = '<meta name="generator" content="neural-backtest">'  # marks a page as ours to replace
TEAR_SHEET_PLACE = "<!--tear sheet-->"  # in a report, where its link goes once there is one
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("backtest.reports"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":")}  # the default sorts keys
_TEMPLATES.globals |= {"signature": Markup(SIGNATURE), "tear_sheet_place": Markup(TEAR_SHEET_PLACE)}
_TEMPLATES.tests["contains"] = operator.contains
_TEMPLATES.filters |= {
    "show": lambda value, form: labels.fill_in(f"{{:{form}}}", value),
    "figure": labels.text_of,
    "label": labels.label_of,
    "code": lambda text: Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text)))),
    "words": labels.in_words,
    "dates": wording.dates,
    "symbols": wording.some_symbols,
}


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(f"{template}.html.jinja").render(**values)
