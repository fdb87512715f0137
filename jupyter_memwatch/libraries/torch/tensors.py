"""torch's tensors and autograd graphs. Most of their references are in C++, which counts them too."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any

from jupyter_memwatch.heap import safe
from jupyter_memwatch.heap.adapter import Adapter, Buffer, Form, Role
from jupyter_memwatch.probes import allocators

_MAX_STEPS = 100_000
_WORTH_ASKING = 2**17  # whether a tensor is pinned
_BY_ENTRY = ("_indices", "_values")
_BY_ROW, _BY_COLUMN = ("crow_indices", "col_indices", "values"), ("ccol_indices", "row_indices", "values")
# The dense tensors inside a sparse one, by its layout.
_KINDS = {"coo": _BY_ENTRY, "csr": _BY_ROW, "bsr": _BY_ROW, "csc": _BY_COLUMN, "bsc": _BY_COLUMN}
_SPARSE_PARTS = {f"torch.sparse_{layout}": parts for layout, parts in _KINDS.items()}


def field_of(tensor: Any, name: str) -> Any:
    """The C++ class's attribute, or the result of its method, past subclasses and `__torch_function__`."""
    native = sys.modules["torch"]._C
    member = getattr(native._TensorBase, name)
    with native.DisableTorchFunction():
        return member(tensor) if callable(member) else member.__get__(tensor)


def _is_dense(tensor: Any) -> bool:
    return field_of(tensor, "layout") is sys.modules["torch"].strided


def _is_wrapper(tensor: Any) -> bool:
    """Such as a masked tensor. Its storage has a size and no memory: the data is in its attributes."""
    torch = sys.modules["torch"]
    if type(tensor) is torch.Tensor or not _is_dense(tensor):
        return False
    try:
        return not field_of(tensor, "untyped_storage").data_ptr()
    except RuntimeError:  # newer releases refuse to give the null address
        return True


def storages(tensor: Any) -> list[Any]:
    if _is_wrapper(tensor) or field_of(tensor, "device").type == "meta":
        return []
    if _is_dense(tensor):
        return [field_of(tensor, "untyped_storage")]
    # Past `__torch_dispatch__`, and without adding a step to the tensor's graph.
    with sys.modules["torch"]._C._DisableTorchDispatch(), sys.modules["torch"].no_grad():
        parts = _SPARSE_PARTS.get(str(field_of(tensor, "layout")), ())
        return [field_of(field_of(tensor, part), "untyped_storage") for part in parts]


@functools.cache
def _references_from_native_code() -> int:
    """Newer releases add to Python's count while C++ holds the tensor too."""
    torch = sys.modules["torch"]
    with torch._C.DisableTorchFunction(), torch.inference_mode(False):
        probe = torch.empty(1, device="cpu")
        alone = sys.getrefcount(probe)
        view = probe[:]
        return sys.getrefcount(probe) - alone if view._is_view() else 0


class TorchTensor(Adapter):
    role = Role.ARRAY
    counts_sharers = True
    copy_template = "{0} = {0}.clone()"
    float32_template = "{0}.float()"

    def references(self, obj: Any) -> list[Any]:
        gradient = field_of(obj, "grad") if field_of(obj, "is_leaf") else None
        native = (field_of(obj, "_base"), field_of(obj, "grad_fn"), gradient)
        return super().references(obj) + [item for item in native if item is not None]

    def holder_count(self, obj: Any, references: int) -> int:
        native: int = field_of(obj, "_use_count") - 1
        return references + native - (_references_from_native_code() if native else 0)

    def buffers(self, obj: Any) -> Iterable[Buffer]:
        torch, device = sys.modules["torch"], field_of(obj, "device")
        for storage in storages(obj):
            sharers = torch._C._storage_Use_Count(storage._cdata) - 1
            if device.type == "cpu":
                size = storage.nbytes()
                if size >= _WORTH_ASKING and allocators.torch_cuda_started() and field_of(obj, "is_pinned"):
                    # Its pages are shared with the driver, and torch rounds each block up to a power of two.
                    yield Buffer(1 << (size - 1).bit_length(), key=storage._cdata, sharers=sharers)
                else:
                    yield Buffer(
                        size, storage.data_ptr(), sharers=sharers, may_be_mapped=not storage.resizable()
                    )
            else:
                if device.type == "mps":
                    allocators.note_mps_tensor()
                yield Buffer(storage.nbytes(), key=storage._cdata, on_gpu=True, sharers=sharers)

    def is_view_of(self, obj: Any, held: Any) -> bool:
        return field_of(obj, "_base") is held

    def visible_bytes(self, obj: Any) -> int:
        if not _is_dense(obj):
            return sum(storage.nbytes() for storage in storages(obj))
        return field_of(obj, "numel") * field_of(obj, "element_size")  # type: ignore[no-any-return]

    def dtype(self, obj: Any) -> str:
        return str(field_of(obj, "dtype")).removeprefix("torch.")

    def values(self, obj: Any) -> Any:
        if "numpy" not in sys.modules or field_of(obj, "device").type != "cpu":
            return None
        if _is_wrapper(obj) or not _is_dense(obj):
            return None
        # Tensor.numpy() would leave the storage marked as not resizable, for good.
        return sys.modules["numpy"].from_dlpack(field_of(obj, "detach"))

    def form(self, obj: Any) -> Form:
        return Form(self.dtype(obj), tuple(field_of(obj, "shape")))

    def describe(self, obj: Any) -> str:
        device = field_of(obj, "device")
        sparse = ", sparse" if str(field_of(obj, "layout")) in _SPARSE_PARTS else ""
        place = "" if device.type == "cpu" else f" on {device}"
        return super().describe(obj) + sparse + place

    def graph_steps(self, obj: Any) -> int:
        step, additions = field_of(obj, "grad_fn"), 0
        if step is None:
            return 0
        while additions < _MAX_STEPS and type(step).__name__ == "AddBackward0":  # as in `total += loss`
            step, additions = step.next_functions[0][0], additions + 1
        return max(1, additions)

    def can_copy(self, obj: Any) -> bool:
        is_exact = type(obj) is sys.modules["torch"].Tensor and _is_dense(obj)
        return is_exact and not field_of(obj, "requires_grad") and not safe.attributes(obj)

    def copy(self, obj: Any) -> Any:
        return obj.clone()

    def float32_obstacle(self, obj: Any) -> str | None:
        if self.can_copy(obj):
            return None
        if not _is_dense(obj):
            return "it is sparse; call .float() on it"
        return "it is a parameter or takes part in autograd; call .float() on its model or inputs"

    def float32_keeps_views(self, arrays: list[Any], buffer_size: float) -> bool:
        return True

    def to_float32(self, arrays: list[Any], buffer_size: float) -> Callable[[Any], Any]:
        storage = arrays[0].new_empty(0).set_(arrays[0].untyped_storage()).float()
        return lambda tensor: storage.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


class GraphStep(Adapter):
    """A `grad_fn`, with the tensors that it has saved for `backward()`."""

    role = Role.GRAPH

    def references(self, obj: Any) -> list[Any]:
        held = [step for step, _ in obj.next_functions if step is not None]
        cls: type = type(obj)
        for name in holding_fields(cls):
            held += [obj.variable] if name == "variable" else saved_by(obj, name)
        return held

    def holder_count(self, obj: Any, references: int) -> int:
        return 0  # the Python object is made on request, and its count says nothing about the step


@functools.cache
def holding_fields(cls: type) -> list[str]:
    # The _saved_* fields would run the user's unpack hooks.
    names = (name for base in safe.bases(cls) for name in safe.class_dict(base))
    return [name for name in names if name == "variable" or name.startswith("_raw_saved_")]


def saved_by(step: Any, name: str) -> list[Any]:
    try:
        saved = getattr(step, name)
        return [one.data for one in (saved if type(saved) is tuple else [saved])]
    except (RuntimeError, AttributeError):  # freed by backward(); or a release that doesn't show them
        return []


GRAPH_STEP = GraphStep()
