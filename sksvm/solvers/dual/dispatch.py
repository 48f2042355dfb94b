"""The build of `sksvm.solvers.dual.working_set` that suits the CPU."""

from importlib import import_module

from sksvm.kernels.dispatch import list_builds

working_set = import_module(list_builds("sksvm.solvers.dual.working_set")[0])
