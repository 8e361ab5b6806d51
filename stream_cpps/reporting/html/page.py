"""Render a page with plots, as one HTML file that works offline."""

import html
from pathlib import Path
from typing import Any

import jinja2
import msgspec
import numpy as np
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from stream_cpps.common.escaping import escape_control_characters

TEMPLATES = Path(__file__).with_name("templates")
PALETTE = (
    "#3b74c9", "#e3a233", "#3d9f8b", "#d1685a", "#8b72be",
    "#79b5e0", "#9db654", "#d98cb3", "#9a7b5b",
)  # fmt: skip


def escape_plot_text(text: str) -> str:
    """Escape `text` for plotly, which interprets tags and entities in labels."""
    return html.escape(escape_control_characters(text), quote=False)


def _encode_array(value: Any) -> Any:
    """Encode arrays of floats and times as base64, which page.js decodes."""
    if not isinstance(value, np.ndarray | np.generic):
        raise NotImplementedError(f"Cannot encode a {type(value).__name__} in a page.")
    if value.ndim == 1 and value.dtype.kind == "M":
        milliseconds = value.astype("datetime64[us]").astype(np.int64) / 1000
        return {"packed": "time", "bytes": milliseconds.astype("<f8").tobytes()}
    if value.ndim == 1 and value.dtype.kind == "f":
        dtype = "f4" if value.itemsize == 4 else "f8"
        return {"packed": dtype, "bytes": value.astype(f"<{dtype}").tobytes()}
    return value.tolist()


def _embed_json(value: Any) -> Markup:
    """Return JSON that cannot close the enclosing script element."""
    text = msgspec.json.encode(value, enc_hook=_encode_array).decode()
    return Markup(text.replace("<", "\\u003c"))


def render_page(template: Path, figures: dict[str, Any], title: str, **context: Any) -> bytes:
    """Render a `template` that extends page.html.

    `figures` holds plotly's `data` and `layout` for each `plot(name)` in the template.
    """
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([template.parent, TEMPLATES]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"embed": _embed_json, "printable": escape_control_characters}
    environment.globals |= {"plotly": Markup(get_plotlyjs()), "palette": PALETTE}
    page = environment.get_template(template.name)
    return page.render(figures=figures, title=title, **context).encode()
