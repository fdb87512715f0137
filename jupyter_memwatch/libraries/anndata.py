"""AnnData. It holds plain arrays and frames. A slice of it holds no data, only the whole of its parent."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.adapter import RECORD, Adapter, LazySlice, Role
from jupyter_memwatch.libraries.base import Library
from jupyter_memwatch.libraries.pandas import manager


def _shape(obj: Any) -> tuple[int, ...]:
    return tuple(manager(safe.attribute(obj, axis)).shape[1] for axis in ("_obs", "_var"))


class AnnData(Adapter):
    role = Role.RECORD
    is_whole = True
    # A view refers to itself, so only the collector frees it and its parent.
    copy_template = "import gc\n\n{0} = {0}.copy()\ngc.collect()"

    def describe(self, obj: Any) -> str:
        return f"{_shape(obj)}, a view" if self.lazy_slice(obj) else str(_shape(obj))

    def lazy_slice(self, obj: Any) -> LazySlice | None:
        parent = safe.attribute(obj, "_adata_ref")
        if parent is None:
            return None
        return LazySlice(parent, share=math.prod(_shape(obj)) / max(1, math.prod(_shape(parent))))

    def float32_code(self, obj: Any, name: str, kept: Sequence[str] = ()) -> str | None:
        """Only where one matrix is float64. Of several, the fix may have had to leave some."""
        layers = safe.attribute(obj, "_layers") or {}
        matrices = {f"{name}.layers[{key!r}]": layer for key, layer in layers.items() if type(key) is str}
        matrices[f"{name}.X"] = safe.attribute(obj, "_X")
        known = (path for path, one in matrices.items() if safe.package_of(type(one)) in ("numpy", "scipy"))
        wide = [path for path in known if matrices[path].dtype == "float64"]
        return f'{wide[0]} = {wide[0]}.astype("float32")' if len(wide) == 1 else None


class Anndata(Library):
    name = "anndata"
    adapters = {"anndata.AnnData": AnnData(), "anndata.Raw": RECORD}
