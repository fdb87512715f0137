"""`strings`: text columns that repeat a few values. No button: a category refuses new values."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain

from jupyter_memwatch.libraries.pandas.text_columns import repeated_text
from jupyter_memwatch.model import Remedy
from jupyter_memwatch.rules.base import Claim, Rule, data_card, of_data
from jupyter_memwatch.rules.facts import Facts
from jupyter_memwatch.rules.scan import Scan
from jupyter_memwatch.text import format_size, listing


class Strings(Rule):
    def on_scan(self, facts: Facts, scan: Scan) -> Iterator[Claim]:
        for name, node, _ in chain.from_iterable(scan.subjects()):
            savings = repeated_text(node.obj)
            if (gain := sum(savings.values())) < 2 * facts.min_bytes:
                continue
            code = f'{name} = {name}.astype(dict.fromkeys([{", ".join(savings)}], "category"))'
            remedy = Remedy("Best done with dtype= where the file is read, or else now:", code)
            message = (
                f"{name} repeats a few texts in {listing(list(savings))}. "
                f"As categories they would take about {format_size(gain)} less."
            )
            finding = data_card(facts, "strings", [name], message, remedy, gain=gain)
            yield of_data(facts, finding, scan.heap.variables_holding([node]))
