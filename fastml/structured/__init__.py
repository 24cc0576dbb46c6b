"""Learning to predict structured outputs. Any learner works with any structure."""

from fastml.structured._chain import Chain, Multiclass
from fastml.structured._crf import CRF
from fastml.structured._perceptron import StructuredPerceptron
from fastml.structured._structure import Labelling, Structure
from fastml.structured._svm import StructuredSVM
from fastml.structured._tokens import SequenceMatrix

__all__ = [
    "CRF",
    "Chain",
    "Labelling",
    "Multiclass",
    "SequenceMatrix",
    "Structure",
    "StructuredPerceptron",
    "StructuredSVM",
]
