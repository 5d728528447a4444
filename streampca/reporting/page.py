"""One HTML page that holds its own figures. All text is escaped here."""

import base64
import io
import warnings
from collections.abc import Sequence
from html import escape

from matplotlib.figure import Figure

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
    """A page that grows by one heading, table or figure at a time. `figures` counts the last."""

    def __init__(self, title: str) -> None:
        self.figures = 0
        self._parts = [START, HEAD, f"<title>{escape(title)}</title>", f"<h1>{escape(title)}</h1>"]

    def heading(self, text: str) -> None:
        """Add the heading of a section."""
        self._parts.append(f"<h2>{escape(text)}</h2>")

    def table(self, rows: Sequence[Sequence[object]], has_header: bool = False) -> None:
        """Add a table. Its first row holds names if it has a header, and otherwise its first column does."""
        lines = []
        for row_number, row in enumerate(rows):
            cells = []
            for column_number, cell in enumerate(row):
                is_name = row_number == 0 if has_header else column_number == 0
                tag = "th" if is_name else "td"
                cells.append(f"<{tag}>{escape(str(cell))}</{tag}>")
            lines.append(f"<tr>{''.join(cells)}</tr>")
        self._parts.append(f"<table>{''.join(lines)}</table>")

    def figure(self, figure: Figure, caption: str) -> None:
        """Add a figure as an embedded PNG image."""
        with warnings.catch_warnings(), io.BytesIO() as image:
            warnings.filterwarnings("ignore", "Glyph")  # a name may be in a script that the font lacks
            figure.savefig(image, format="png", dpi=100, metadata={"Software": None})
            data = base64.b64encode(image.getvalue()).decode()
        text = escape(caption)
        self._parts.append(
            f'<figure><img alt="{text}" src="data:image/png;base64,{data}">'
            f"<figcaption>{text}</figcaption></figure>"
        )
        self.figures += 1

    def to_bytes(self) -> bytes:
        """Return the whole page in UTF-8."""
        return "\n".join([*self._parts, "</html>\n"]).encode(errors="replace")
