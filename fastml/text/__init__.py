"""Tagging text: reading corpora, turning words into features, and scoring spans."""

from fastml.text._conll import read_conll
from fastml.text._features import TokenFeatures
from fastml.text._spans import SpanScores, span_f1, span_scores

__all__ = ["SpanScores", "TokenFeatures", "read_conll", "span_f1", "span_scores"]
