"""The one form to which every problem reduces, for the backends and the certificate."""

from kernelopt.form.standard import Candidate, Form

__all__ = ["Candidate", "Form"]
