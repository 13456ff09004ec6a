"""How much a kernel machine can fit, and what that says about its error on new data."""

from kernelopt.capacity.bounds import (
    Bound,
    rademacher_bound,
    radius_margin_bound,
    support_vector_bound,
    vc_bound,
)
from kernelopt.capacity.formulas import (
    cover_probability,
    fat_shattering_bound,
    vc_confidence,
    vc_dimension_bound,
)
from kernelopt.capacity.geometry import margin, radius
from kernelopt.capacity.matrix import alignment, effective_dimension, gram_warning, spectrum
from kernelopt.capacity.ranking import Ranking, structural_risk
from kernelopt.capacity.shattering import Shattering, shatters
from kernelopt.capacity.summary import Report, report

__all__ = [
    "Bound",
    "Ranking",
    "Report",
    "Shattering",
    "alignment",
    "cover_probability",
    "effective_dimension",
    "fat_shattering_bound",
    "gram_warning",
    "margin",
    "rademacher_bound",
    "radius",
    "radius_margin_bound",
    "report",
    "shatters",
    "spectrum",
    "structural_risk",
    "support_vector_bound",
    "vc_bound",
    "vc_confidence",
    "vc_dimension_bound",
]
