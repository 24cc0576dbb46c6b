"""Support vector machines and the kernel perceptron, with scikit-learn's interface."""

from fastml.svm._linear import LinearSVC
from fastml.svm._perceptron import KernelPerceptron
from fastml.svm._svc import SVC

__all__ = ["SVC", "KernelPerceptron", "LinearSVC"]
