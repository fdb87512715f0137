"""The architecture page's rule: arrays that start with NaN, with a button."""

import sys

from jupyter_memwatch.rules.base import DELETE, Rule, data_card, of_data, offer


class Blank(Rule):
    def on_scan(self, facts, scan):
        for name in facts.variables.large_data:
            array, size = facts.namespace[name], facts.variables.get(name).reclaimable
            if type(array) is sys.modules["numpy"].ndarray and array.flat[0] != array.flat[0]:
                delete = offer(DELETE, "free", [name], size)
                finding = data_card(facts, "blank", [name], f"{name} starts with NaN.", delete, gain=size)
                yield of_data(facts, finding, [name], covers=[name])
