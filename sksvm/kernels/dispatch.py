"""Select the build of a compiled module that suits the CPU."""

from importlib import import_module
from importlib.util import find_spec

import numpy as np

_SIMD = np.show_config(mode="dicts")["SIMD Extensions"]
_HAS_AVX2 = "X86_V3" in (*_SIMD.get("baseline", ()), *_SIMD.get("found", ()))


def list_builds(module_name: str) -> list[str]:
    """Return the names of the builds of a module that this CPU can run, fastest first."""
    avx2_name = f"{module_name}_avx2"
    return [avx2_name, module_name] if _HAS_AVX2 and find_spec(avx2_name) else [module_name]


tiles = import_module(list_builds("sksvm.kernels.tiles")[0])
