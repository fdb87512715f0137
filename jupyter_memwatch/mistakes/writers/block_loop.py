"""Writes a chain of lines as a loop over blocks of rows."""

from __future__ import annotations

import ast
import math
import re

from jupyter_memwatch.mistakes.checks.chains import Chain, Piece
from jupyter_memwatch.mistakes.checks.readers import is_alone, mentions, parent_of, readers_of
from jupyter_memwatch.mistakes.site import Site
from jupyter_memwatch.mistakes.writers.lines import comment_of, in_place_of, removing, unused_name
from jupyter_memwatch.mistakes.writers.parts import part_of, sliced
from jupyter_memwatch.peaks.steps import ARRAY
from jupyter_memwatch.source.names import called_name, receiver, stored, uses
from jupyter_memwatch.source.replace import Replacement, as_operand, lines_before, replacing
from jupyter_memwatch.source.script import Statement

_BLOCKS = 25  # few enough to cost no time, and enough to leave little of the peak
_LARGEST_BLOCK = 10**8  # bytes, of a request that was refused and may be any size
_JOINED_BY = {"torch": "cat", "pandas": "concat", "polars": "concat", "scipy.sparse": "vstack"}


class BlockLoop:
    def __init__(self, site: Site, chain: Chain) -> None:
        self.changes: list[Replacement] = []
        self.narrowed: dict[str, Statement] = {}  # inputs that are now converted a block at a time
        self._site, self._chain, self._evidence = site, chain, site.evidence
        self._place = chain.results[0].at
        self._before, self._body, self._after = list[str](), list[str](), list[str]()
        self._parts = {one.name: one.name for one in chain.parts}
        self._names: list[str] = []
        first = chain.pieces[0]
        rows = max(1, first.axis.length // max(_BLOCKS, site.asked // _LARGEST_BLOCK))
        step, start = (
            round(rows, -int(math.log10(rows))),
            unused_name(self._evidence, "i", "start", "first_row"),
        )
        self._index = f"{start} : {start} + {step}"
        self._loop = f"for {start} in range(0, {first.lengths[first.along]}, {step})"
        self._convert_late()
        if self._parts or self.fills(first):
            self._write_loop()
        else:
            joined = self._joined(first, f"[{self._code(first)} {self._loop}]")
            self.changes.append(replacing(first.at, first.node, joined))

    def fills(self, piece: Piece) -> bool:
        """Tell whether a result is so large that it is written in place, and not joined from its parts."""
        made = piece.made
        if not made or made.type != ARRAY or piece.join or len(made.shape or ()) != len(piece.axes):
            return False
        if made.shape and made.shape[piece.along] != piece.axis.length:
            return False  # the call has other rows than its input, so the array to fill could be any size
        is_numbers = re.match("float|u?int|bool|complex", made.dtype)
        return bool(is_numbers) and 8 * piece.bytes >= self._site.rise and self._takes_its_name(piece)

    def _convert_late(self) -> None:
        """Take `.astype(float)` off an input that nothing else reads, and convert each block of it."""
        cuts = [cut for one in self._chain.pieces for cut in one.axis.cuts if cut.name not in self._parts]
        for name in dict.fromkeys(cut.name for cut in cuts):
            own, maker = [cut for cut in cuts if cut.name == name], self._site.maker_of(name)
            value = getattr(maker.node, "value", None) if maker and maker.is_editable else None
            if not (maker and isinstance(value, ast.Call) and called_name(value) == "astype"):
                continue
            readers, source = readers_of(self._evidence, name, maker) or [], receiver(value)
            if not {*readers} <= {one.at for one in self._chain.pieces}:
                continue
            used = {one for reader in readers for one in mentions(name, reader.node)}
            is_plain = len({cut.axis for cut in own}) == 1 and not any(cut.is_paired for cut in own)
            if (
                source
                and is_plain
                and used == {cut.data for cut in own}
                and "\n" not in maker.cell.code(value)
            ):
                self._parts[name] = self._new_name(f"{name}_part")
                block = maker.cell.code_with(value, source, sliced(own[0], self._index))
                self._body.append(f"{self._parts[name]} = {block}")
                self.changes.append(replacing(maker, value, as_operand(maker, source)))
                self.narrowed[name] = maker

    def _write_loop(self) -> None:
        chain, place = self._chain, self._place
        moved = [one.at for one in chain.parts] + chain.deletions
        for piece in sorted(chain.pieces, key=lambda one: (one.at.position, one.at.first_line)):
            if piece in chain.parts:
                self._body.append(f"{_target(piece)} = {self._code(piece)}{comment_of(piece.at)}")
            elif self._collect(piece):
                moved.append(piece.at)
                self._body[-1] += comment_of(piece.at)
        self.changes += (replacing(*one) for one in chain.shapes)
        lines = [*self._before, f"{self._loop}:", *(f"    {line}" for line in self._body), *self._after]
        # Each now means something else, which a cell that is added later must not take for the old value.
        ended = [
            *self._parts.values(),
            *(name for name in self.narrowed if name not in stored(*(one.at.node for one in chain.results))),
        ]
        lines += [f"del {', '.join(ended)}"] if ended and not place.scope else []
        self.changes.append(
            in_place_of(place, *lines, whole=True) if place in moved else lines_before(place, *lines)
        )
        note = f"This is now done in blocks, in {place.cell.cell.label or 'the loop'}."
        self.changes += removing([one for one in moved if one is not place], note, keeps_comments=False)

    def _collect(self, piece: Piece) -> bool:
        """Add a result's lines to the loop. Return whether they stand in for its whole statement."""
        code, has_name = self._code(piece), self._takes_its_name(piece)
        if piece.made and self.fills(piece):
            numpy, dtype = self._module("numpy"), piece.made.dtype
            given = "" if dtype == "float64" else f', "{dtype}"'
            target = f"{piece.name}[{':, ' * piece.along}{self._index}]"
            self._before.append(f"{piece.name} = {numpy}.empty({self._shape(piece)}{given})")
            # Plain assignment would silently round, if other data gave a wider type.
            self._body.append(f'{numpy}.copyto({target}, {code}, "safe")' if given else f"{target} = {code}")
            return True
        parts = piece.name if has_name else self._new_name(f"{piece.name}_parts".lstrip("_"))
        self._before.append(f"{parts} = []")
        self._body.append(f"{parts}.append({code})")
        if has_name:
            self._after.append(f"{parts} = {self._joined(piece, parts)}")
        else:
            self.changes.append(replacing(piece.at, piece.node, self._joined(piece, parts)))
        return has_name

    def _takes_its_name(self, piece: Piece) -> bool:
        """Tell whether a result can be collected under its own name, from the loop's start."""
        name, block = piece.name, piece.at.block
        is_taken = name in self._parts or name in uses(*(one.node for one in self._chain.pieces)).now
        if not name or is_taken or not is_alone(piece.at) or block is not self._place.block:
            return False
        between = block[block.index(self._place.node) : block.index(piece.at.node)]
        return name not in self._evidence.liveness.reads(*between) | stored(*between)

    def _shape(self, piece: Piece) -> str:
        shape = (piece.made and piece.made.shape) or ()
        for own in piece.axis.cuts:
            has_every_axis = all(any(cut.data is own.data for cut in axis.cuts) for axis in piece.axes)
            is_whole = all(own.name != one.name for one in self._chain.parts) and own.name in self._site.data
            if has_every_axis and is_whole and self._site.data[own.name].shape == shape:
                return f"{own.name}.shape"
        lengths = [code or str(length) for code, length in zip(piece.lengths, shape, strict=True)]
        return f"({', '.join(lengths)})" if lengths[1:] else lengths[0]

    def _joined(self, piece: Piece, parts: str) -> str:
        total = f"sum({parts.removeprefix('[').removesuffix(']')})"
        if piece.join == "mean":
            lengths = piece.lengths if piece.is_total else piece.lengths[piece.along :][:1]
            mean = " / ".join([total, f"({' * '.join(lengths)})" if lengths[1:] else lengths[0]])
            is_operand = isinstance(
                parent_of(piece.node, piece.at), ast.BinOp | ast.Attribute | ast.Subscript
            )
            return f"({mean})" if is_operand else mean
        if piece.join:
            return total if piece.join == "sum" else f"{self._module('numpy')}.{piece.join}({parts}, axis=0)"
        if piece.is_several:
            return f"map({self._module('numpy')}.concatenate, zip(*{parts}))"
        data = self._site.data.get(self._chain.pieces[0].axis.cuts[0].name)
        kind = piece.made.type if piece.made else data.type if data and "torch" in data.type else ARRAY
        if kind == "list":
            return f"[item for part in {parts} for item in part]"
        package = kind.partition(".")[0].replace("scipy", "scipy.sparse")
        module, function = (
            (package, _JOINED_BY[package]) if package in _JOINED_BY else ("numpy", "concatenate")
        )
        more = f", axis={piece.along}" if piece.along else ""
        if package == "pandas" and not (data and data.type.startswith("pandas")):
            more += ", ignore_index=True"
        return f"{self._module(module)}.{function}({parts}{more})"

    def _code(self, piece: Piece) -> str:
        # The last block is shorter, so the means of blocks don't add up.
        function = "sum" if piece.join == "mean" else ""
        code = part_of(piece.at, piece.node, piece.axis.cuts, self._index, self._parts, function)
        # A slice would keep the whole of its block alive.
        is_view = (
            isinstance(piece.node, ast.Subscript) and piece in self._chain.results and not self.fills(piece)
        )
        return f"{code}.copy()" if is_view and piece.axis.is_sure else code

    def _module(self, name: str) -> str:
        alias, imports = self._site.module(name)
        self.changes += (one for one in imports if one not in self.changes)
        return alias

    def _new_name(self, wish: str) -> str:
        self._names.append(unused_name(self._evidence, wish, taken=self._names))
        return self._names[-1]


def _target(piece: Piece) -> str:
    assert isinstance(piece.at.node, ast.Assign)
    return piece.at.cell.code(piece.at.node.targets[0])
