"""`kernelopt verify`."""

import argparse

from kernelopt.base.errors import InputError, NotPSDError
from kernelopt.carrying import Mismatch
from kernelopt.cli import inputs, output
from kernelopt.cli.libsvm.file import is_model_file
from kernelopt.solution import Solution


def run(options: argparse.Namespace) -> int:
    try:
        if is_model_file(options.model):
            from kernelopt.cli.libsvm.audit import audit

            found = audit(options)
        else:
            found = _verify(options)
    except (Mismatch, NotPSDError) as error:
        if options.json:
            output.print_json({"certified": False, "certificate": None, "message": str(error)})
        else:
            print(f"NOT certified. {error}")
        return 1
    if options.json:
        output.print_json(found.result)
    else:
        output.print_report(found.result, found.certificates, found.account)
    if not found.result["certified"] and found.advice:
        output.note(found.advice)
    return 0 if found.result["certified"] else 1


def _verify(options: argparse.Namespace) -> output.Findings:
    if options.C or options.loss or options.class_weight:
        raise InputError(
            f"--C, --loss and --class-weight are for LIBSVM's models, and {options.model} is not "
            "one. A model of kernelopt records them: leave them out."
        )
    model, data = inputs.read_for_model(options, "required")
    settings = {"tol": options.tol, "memory": options.memory, "n_jobs": options.n_jobs}
    settings["sample_weight"] = data.aside.get("weight")
    if isinstance(model, Solution):
        certificates = [model.verify(data.X, data.y, **settings)]
    else:
        certificates = model.verify(inputs.for_estimator(model, data.X), data.y, **settings)
    asked = max(each.certificate.tol for each in output.solutions_of(model))
    advice = f"the model was fitted to a gap of {asked:g}. To accept that: --tol {asked:g}"
    return output.Findings(
        output.report(model, certificates, data.X.shape[0]),
        certificates,
        [("data", "matches the model's fingerprint")],
        advice if asked > options.tol else "",
    )
