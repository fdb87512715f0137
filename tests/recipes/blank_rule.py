"""The architecture page's rule: arrays that start with NaN, with a button."""

import sys

from jupyter_memwatch.model import Finding
from jupyter_memwatch.rules.base import DELETE, Claim, Rule, offer, while_unchanged


class Blank(Rule):
    def on_scan(self, facts, scan):
        for name in facts.variables.large_data:
            array, size = facts.namespace[name], facts.variables.get(name).reclaimable
            if type(array) is sys.modules["numpy"].ndarray and array.flat[0] != array.flat[0]:
                fixes = (offer(DELETE, "free", [name], size),)
                message = f"{name} starts with NaN."
                finding = Finding(
                    id=f"blank:{name}", kind="blank", names=(name,), message=message, fixes=fixes
                )
                yield Claim(finding, while_unchanged(facts, [name]), covers=frozenset([name]))
