"""The judge that a problem's kernels call for."""

from kernelopt.certificate.joint import JointJudge
from kernelopt.certificate.judge import Judge
from kernelopt.certificate.learned import LearnedJudge
from kernelopt.form import Form
from kernelopt.gram import Gram, GramSource
from kernelopt.gram.joint import JointSource
from kernelopt.gram.learned import LearnedGram
from kernelopt.gram.psd import Evidence


def judge_of(
    form: Form, source: GramSource, gram: Gram, tol: float, evidence: Evidence | None = None
) -> Judge:
    """The judge of any form."""
    if isinstance(gram, LearnedGram):
        return LearnedJudge(form, gram, tol)
    if isinstance(source, JointSource):
        return JointJudge(form, source, gram, tol, evidence)
    return Judge(form, source, gram, tol, evidence)
