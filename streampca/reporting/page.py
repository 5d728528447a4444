"""One HTML page that holds its own figures. All text is escaped here."""

import base64
import io
import warnings
from collections.abc import Sequence
from html import escape
from typing import Any

START = '<!DOCTYPE html>\n<html lang="en" data-generator="streampca">'
HEAD = """<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<style>
body { font: 16px/1.5 system-ui, sans-serif; max-width: 1100px; margin: 2em auto; padding: 0 1em }
h1 { font-size: 1.6em; overflow-wrap: anywhere } h2 { font-size: 1.2em; margin-top: 2em }
table { border-collapse: collapse }
th, td { padding: .2em 1.5em .2em 0; text-align: left; overflow-wrap: anywhere }
tr { border-bottom: 1px solid #e4e4e4 }
figure { margin: 1em 0 } img { max-width: 100% } figcaption { color: #555 }
</style>"""


class Page:
    def __init__(self, title: str) -> None:
        self.figures = 0
        self._parts = [START, HEAD, f"<title>{escape(title)}</title>", f"<h1>{escape(title)}</h1>"]

    def heading(self, text: str) -> None:
        self._parts.append(f"<h2>{escape(text)}</h2>")

    def table(self, rows: Sequence[Sequence[Any]], has_header: bool = False) -> None:
        """Without a header, each row's first cell names it."""
        lines = []
        for number, row in enumerate(rows):
            tags = ["th" if (not number if has_header else not at) else "td" for at in range(len(row))]
            cells = (f"<{tag}>{escape(str(cell))}</{tag}>" for tag, cell in zip(tags, row, strict=True))
            lines.append(f"<tr>{''.join(cells)}</tr>")
        self._parts.append(f"<table>{''.join(lines)}</table>")

    def figure(self, figure: Any, caption: str) -> None:
        with warnings.catch_warnings(), io.BytesIO() as image:
            warnings.filterwarnings("ignore", "Glyph")  # of a name in a script that the font lacks
            figure.savefig(image, format="png", dpi=100, metadata={"Software": None})
            data = base64.b64encode(image.getvalue()).decode()
        text = escape(caption)
        self._parts.append(
            f'<figure><img alt="{text}" src="data:image/png;base64,{data}">'
            f"<figcaption>{text}</figcaption></figure>"
        )
        self.figures += 1

    def to_bytes(self) -> bytes:
        return "\n".join([*self._parts, "</html>\n"]).encode(errors="replace")
