"""`kernelopt verify`."""

import argparse

from kernelopt.carrying import Mismatch
from kernelopt.cli import inputs, output
from kernelopt.solution import Solution


def run(options: argparse.Namespace) -> int:
    model, data = inputs.read_for_model(options, "required")
    settings = {"tol": options.tol, "memory": options.memory, "n_jobs": options.n_jobs}
    settings["sample_weight"] = data.aside.get("weight")
    try:
        if isinstance(model, Solution):
            certificates = [model.verify(data.X, data.y, **settings)]
        else:
            certificates = model.verify(inputs.for_estimator(model, data.X), data.y, **settings)
    except Mismatch as error:
        if options.json:
            output.print_json({"certified": False, "certificate": None, "message": str(error)})
        else:
            print(f"NOT certified. {error}")
        return 1
    result = output.report(model, certificates, data.X.shape[0])
    if options.json:
        output.print_json(result)
    else:
        output.print_report(result, certificates, [("data", "matches the model's fingerprint")])
    asked = max(each.certificate.tol for each in output.solutions_of(model))
    if not result["certified"] and asked > options.tol:
        output.note(f"the model was fitted to a gap of {asked:g}. To accept that: --tol {asked:g}")
    return 0 if result["certified"] else 1
