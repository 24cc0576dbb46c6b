"""Kernels of the hidden Markov models: emission families and re-estimation."""
