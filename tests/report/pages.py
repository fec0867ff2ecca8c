"""What a report holds, read without a browser."""

import base64
import json
import re
from html.parser import HTMLParser

import numpy as np


def unpacked(packed):
    return np.frombuffer(base64.b64decode(packed[1]), packed[0].lower()).tolist()


class Parsed(HTMLParser):
    """`text` is what shows, and `data` has the JSON of the scripts by their ids."""

    def __init__(self, page):
        super().__init__()
        self.tags, self.attributes, self.pieces, self.scripts, self._inside = set(), set(), [], {}, None
        self.feed(re.sub("</?time>", "", page if isinstance(page, str) else page.read_text("utf-8")))
        self.text = " ".join(self.pieces)
        self.data = {name: json.loads(text) for name, text in self.scripts.items() if name}

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}
        self._inside = dict(attributes).get("id", "") if tag in ("script", "style") else None

    def handle_endtag(self, tag):
        self._inside = None

    def handle_data(self, data):
        if self._inside is not None:
            self.scripts[self._inside] = self.scripts.get(self._inside, "") + data
        elif data.strip():
            self.pieces.append(data.strip())

    def charts(self, caption):
        """Those whose caption starts so, in the page's order."""
        charts = [it.get("course", it) for it in self.data["charts"]["charts"]]
        return [it for it in charts if it["caption"].startswith(caption)]

    def names(self, chart):
        return self.data["charts"]["scales"][chart["scale"]]["names"]

    def history(self, mode, label):
        """A label's totals in each bin, in each hour of the day and on each day of the week."""
        model = self.data["labels"][0]
        table, size = model["modes"][mode]["history"], len(model["scale"]["names"])
        row = model["modes"][mode]["labels"].index(label)
        counts, columns, values = (unpacked(table[name]) for name in ("counts", "columns", "values"))
        own = slice(first := sum(counts[:row]), first + counts[row])
        values = np.bincount(columns[own], values[own], size + 31)
        return [part.tolist() for part in np.split(values, [size, size + 24])]
