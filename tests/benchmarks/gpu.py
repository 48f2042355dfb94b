"""Time fits on a GPU: SCIPY_ARRAY_API=1 python -m tests.benchmarks.gpu --help."""

import argparse
import time
from functools import partial
from importlib import import_module
from unittest import mock

import numpy as np
import sklearn.svm
from sklearn.utils import gen_batches

import sksvm
from tests import optimality
from tests.benchmarks import data as sets


def multiply_rbf_kernel(torch, model, X, rows, coef):
    """Replace `optimality.multiply_kernel`, which would take the CPU an hour."""
    X, coef = (torch.asarray(each, device="cuda") for each in (X[rows], coef))
    vectors, coef = X[coef != 0], coef[coef != 0]
    products = [
        torch.exp(-model._gamma * torch.cdist(X[part], vectors) ** 2) @ coef
        for part in gen_batches(len(X), 1 + 2**27 // len(coef))
    ]
    return torch.cat(products).cpu().numpy()


def time_call(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def run_case(data, uploaders, verify):
    """Print the times of each library, and return those of the fits."""
    X, fit_seconds = optimality.to_dense(data.X), []
    print(data.name, X.shape)
    for name, upload in uploaders.items():
        model, samples = sksvm.SVC(), upload(X)
        with sklearn.config_context(array_api_dispatch=True):
            model.fit(samples[:5000], data.y[:5000]).predict(samples[:5000])
            fit_seconds.append(time_call(model.fit, samples, data.y))
            predict_seconds = time_call(model.decision_function, samples)
        print(
            f"  {name:14} fit {fit_seconds[-1]:.3g} s, decision_function {predict_seconds:.3g} s, "
            f"{len(model.support_)} support vectors, violation {verify(model, X, data.y):.1e}",
            flush=True,
        )
    return np.array(fit_seconds)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.gpu")
    parser.add_argument("--data", help="a directory of .npz files, each also fitted by libsvm")
    parser.add_argument("--samples", type=int, nargs="*", default=[100_000, 1_000_000])
    parser.add_argument("--libraries", nargs="+", choices=["torch", "cupy"], default=["torch"])
    options = parser.parse_args()
    torch = import_module("torch")
    print(torch.cuda.get_device_name())
    uploaders = {
        name: partial(torch.asarray, device="cuda")
        if name == "torch"
        else import_module(name).asarray
        for name in options.libraries
    }
    verify = mock.patch.object(optimality, "multiply_kernel", partial(multiply_rbf_kernel, torch))(
        optimality.compute_violation
    )
    for data in sets.load_directory(options.data) if options.data else ():
        fit_seconds = run_case(data, uploaders, verify)
        for label, library in (("sksvm, CPU", sksvm), ("libsvm", sklearn.svm)):
            seconds = time_call(library.SVC().fit, data.X, data.y)
            print(f"  {label:14} fit {seconds:.3g} s, ratios {np.round(seconds / fit_seconds, 1)}")
    for sample_count in options.samples:
        run_case(sets.make_classes("generated", sample_count, 50), uploaders, verify)


if __name__ == "__main__":
    main()
