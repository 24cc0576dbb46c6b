"""Random models of every family, with hmmlearn's twin of each."""

import numpy as np

from fastml import hmm

KINDS = ["spherical", "diag", "full", "tied"]
FAMILIES = [
    ("CategoricalHMM", None),
    ("PoissonHMM", None),
    *[(name, kind) for name in ("GaussianHMM", "GMMHMM") for kind in KINDS],
]


def random_parameters(name, kind, seed, n=3, d=3):
    rng = np.random.default_rng(seed)
    values = {
        "startprob_": rng.dirichlet(np.full(n, 5)),
        "transmat_": rng.dirichlet(np.full(n, 2), n) / 2 + np.eye(n) / 2,
    }
    if name == "CategoricalHMM":
        return {**values, "emissionprob_": rng.dirichlet(np.ones(6), n)}
    if name == "PoissonHMM":
        return {**values, "lambdas_": rng.uniform(1, 9, (n, d))}
    layout = (n, 2) if name == "GMMHMM" else (n,)
    if name == "GMMHMM":
        values["weights_"] = rng.dirichlet([5, 5], n)
    roots = rng.normal(size=(*(layout[:-1] if kind == "tied" else layout), d, d)) / 2
    covars = {
        "spherical": rng.uniform(0.5, 2, layout),
        "diag": rng.uniform(0.5, 2, (*layout, d)),
    }.get(kind, roots @ roots.swapaxes(-1, -2) + np.eye(d))
    return {**values, "means_": rng.normal(size=(*layout, d)) * 1.5, "covars_": covars}


def build(name, kind, seed=0, library=hmm, n=3, d=3, **options):
    """A model with assigned parameters; or with none, if `seed` is None."""
    options.update({"covariance_type": kind} if kind else {})
    options.update({"n_mix": 2} if name == "GMMHMM" else {})
    if library is not hmm:
        options = {"init_params": "", **options}
        options = {"covars_prior": 0.0, **options} if name == "GaussianHMM" else options
        if (name, kind) == ("GMMHMM", "spherical"):  # hmmlearn's default is flat only if n_mix == d
            options = {"covars_prior": -(d + 2) / 2, **options}
    model = getattr(library, name)(n, **options)
    if seed is not None:
        for attribute, value in random_parameters(name, kind, seed, n, d).items():
            setattr(model, attribute, value)
    return model
