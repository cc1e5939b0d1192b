"""How well the virtual GPU agrees with torch's own database of operators.

    python -m benchmarks.conformance [--every=N] [--verbose]

For each operator the database has sample inputs, the dtypes that CUDA supports, and inputs that
must raise. Each is tried with small tensors, and with tensors that hold no values, as large ones.
"""

import argparse
import collections
import itertools
import json
import warnings

import torch
from torch.utils._pytree import tree_leaves

from pytest_devperf import virtual_gpu
from pytest_devperf.errors import first_line
from pytest_devperf.virtual_gpu import values

DTYPES = torch.float32, torch.bfloat16, torch.float16, torch.int64, torch.bool, torch.complex64
SAMPLES = 3  # of each operator in float32, and one in each other dtype
# These are compiled by the driver, or take no strided tensors.
LEFT_OUT = "jiterator", "sparse", "to_sparse"


def enlarge(sample):
    """Its floats lose their values, and so take the path of large tensors."""
    for tensor in tree_leaves([sample.input, sample.args, sample.kwargs]):
        is_strided = isinstance(tensor, torch.Tensor) and tensor.layout == torch.strided
        if is_strided and tensor.is_cuda and tensor.dim() and tensor.is_floating_point():
            values.guess(tensor)


def error_of(operator, sample, is_large):
    if is_large:
        enlarge(sample)
    try:
        operator(sample.input, *sample.args, **sample.kwargs)
    except Exception as error:
        return f"{type(error).__name__}: {first_line(error)}"
    return ""


def samples_of(operator, dtype, count):
    """Making them runs operators too, which may refuse the dtype."""
    torch.manual_seed(0)
    samples = operator.sample_inputs_func(operator, "cuda", dtype, False)
    return itertools.islice((each for each in samples if _is_telling(each, dtype)), count)


def _is_telling(sample, dtype):
    """Some ignore the dtype that they were asked for, or have too few elements for a kernel."""
    given = tree_leaves([sample.input, sample.args, sample.kwargs])
    tensors = [each for each in given if isinstance(each, torch.Tensor)]
    has_it = any(each is dtype for each in given) or any(each.dtype == dtype for each in tensors)
    return has_it and (not tensors or tensors[0].numel() > 1)


def outcomes_of(operator, is_large):
    """Each is a question, and a fault that is empty if the answer was right."""
    supported = operator.supported_dtypes("cuda")
    for dtype in DTYPES:
        is_supported = dtype in supported
        count = SAMPLES if dtype == torch.float32 or not is_supported else 1
        try:
            errors = [
                error_of(operator, each, is_large) for each in samples_of(operator, dtype, count)
            ]
        except Exception as error:
            errors = [f"its samples raised {first_line(error)}"]
        if is_supported:
            yield from (("runs", error and f"{dtype} {error}") for error in errors)
        elif errors:
            yield "refuses a dtype", "" if any(errors) else str(dtype)
    if operator.error_inputs_func:
        for bad in operator.error_inputs_func(operator, "cuda"):
            error = error_of(operator, bad.sample_input, is_large)
            yield "refuses bad input", "" if error else str(bad.error_regex)


def measure(every=1, say=lambda text: None):
    """The number of right answers and of all, by size and question."""
    from torch.testing._internal.common_methods_invocations import op_db

    operators = [each for each in op_db if not each.name.startswith(LEFT_OUT)][::every]
    scores = collections.defaultdict(lambda: [0, 0])
    for operator, size in itertools.product(operators, ("small", "large")):
        for question, fault in outcomes_of(operator, is_large=size == "large"):
            score = scores[f"{size}: {question}"]
            score[0] += not fault
            score[1] += 1
            if fault:
                say(f"{size}: {question}: {operator.name}.{operator.variant_test_name} {fault}")
    return dict(sorted(scores.items()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every", type=int, default=1, help="take only each Nth operator")
    parser.add_argument("--verbose", action="store_true", help="print each wrong answer")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    virtual_gpu.install("h100")
    scores = measure(options.every, print) if options.verbose else measure(options.every)
    print(json.dumps(scores))


if __name__ == "__main__":
    main()
