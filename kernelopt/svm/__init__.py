"""scikit-learn's kernel machines, solved and certified by kernelopt: change only the import."""

from kernelopt.svm.auditing import audit
from kernelopt.svm.classifiers import SVC, NuSVC
from kernelopt.svm.exporting import to_onnx
from kernelopt.svm.regressors import SVR, NuSVR, OneClassSVM
from kernelopt.svm.ridge import KernelRidge

__all__ = ["SVC", "SVR", "KernelRidge", "NuSVC", "NuSVR", "OneClassSVM", "audit", "to_onnx"]
