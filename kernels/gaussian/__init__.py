"""Gaussian components, for hidden Markov models and mixtures alike.

Samples are taken a panel at a time and transposed, so that vector lanes run over samples and every
number of features and components fills them. NaN is a missing value.
"""
