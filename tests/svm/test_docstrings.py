import inspect
import re

import numpy as np
import pandas as pd
import pytest

from kernelopt import svm


def documented(kind, title):
    section = inspect.getdoc(kind).split(f"{title}:\n")[1].split("\n\n")[0]
    return re.findall(r"^ {4}(\w+): \S", section, re.MULTILINE)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", [name for name in svm.__all__ if name[0].isupper()])
def test_a_preset_documents_its_parameters_and_fitted_attributes(name):
    kind = getattr(svm, name)
    assert documented(kind, "Args") == list(inspect.signature(kind).parameters)
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 2)), columns=["a", "b"])
    model = kind(kernel="linear").fit(X, X["a"] > X["a"].median())
    fitted = {
        each for each in dir(model) if re.fullmatch(r"[^_]\w*_", each) and hasattr(model, each)
    }
    assert set(documented(kind, "Attributes")) == fitted
