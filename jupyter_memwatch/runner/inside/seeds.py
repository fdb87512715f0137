"""Seeds each source of random numbers as it is imported, so that an unseeded notebook repeats itself."""

from __future__ import annotations

import os
import random
import sys
import tempfile
from collections.abc import Callable
from itertools import count
from typing import Any

SEED = 918_273_645  # one that no notebook sets itself, or dropping that line would change nothing

_numpy_entropy, _python_entropy = random.Random(SEED + 1), random.Random(SEED + 2)


def _seed_numpy(module: Any) -> None:
    module.seed(SEED)
    module.bit_generator.randbits = _numpy_entropy.getrandbits  # what an unseeded default_rng() draws on


_SEEDERS: dict[str, Callable[[Any], object]] = {
    "numpy.random": _seed_numpy,
    "torch": lambda torch: torch.manual_seed(SEED),
    "tensorflow": lambda tensorflow: tensorflow.random.set_seed(SEED),
    "matplotlib": lambda matplotlib: matplotlib.rcParams.update({"svg.hashsalt": str(SEED)}),
    "polars": lambda polars: polars.set_random_seed(SEED),
}


def seed_everything() -> None:
    seed = random.Random.seed

    def seed_repeatably(self: random.Random, a: Any = None, version: int = 2) -> None:
        seed(self, _python_entropy.getrandbits(128) if a is None else a, version)

    random.Random.seed = seed_repeatably  # type: ignore[method-assign]
    random.seed = vars(random)["_inst"].seed
    random.seed(SEED)
    vars(tempfile)["_name_sequence"] = None  # made again, with a seed
    for name in _SEEDERS.keys() & sys.modules.keys():
        _SEEDERS[name](sys.modules[name])
    sys.meta_path = [_SeedOnImport(), *sys.meta_path]
    if hasattr(os, "register_at_fork"):
        forks = count()
        os.register_at_fork(after_in_parent=forks.__next__, after_in_child=lambda: _seed_child(next(forks)))


def _seed_child(number: int) -> None:
    """Give each forked process other numbers, as it would draw if unseeded."""
    for entropy in (_numpy_entropy, _python_entropy):
        entropy.seed(entropy.getrandbits(64) + number)
    random.seed()


class _SeedOnImport:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _SEEDERS:
            return None
        specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, specs), None)
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_seed(module: Any) -> None:
                load(module)
                _SEEDERS[name](sys.modules[name])

            spec.loader.exec_module = load_and_seed
        return spec
