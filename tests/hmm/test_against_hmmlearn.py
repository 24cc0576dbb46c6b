import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hmm_cases import FAMILIES, KINDS, build, random_parameters

peer = pytest.importorskip("hmmlearn.hmm")

LENGTHS = [200, 1, 30, 169]
STEPS = {"n_iter": 4, "tol": -np.inf}


def assert_same_fit(name, kind, d=3, **options):
    X = build(name, kind, 1, d=d).sample(400, random_state=0)[0]
    ours = build(name, kind, d=d, **STEPS, **options).fit(X, LENGTHS)
    theirs = build(name, kind, library=peer, d=d, **STEPS, **options).fit(X, LENGTHS)
    assert_allclose(ours.monitor_.history, theirs.monitor_.history, rtol=1e-10)
    for attribute in random_parameters(name, kind, 0):
        expected = getattr(theirs, attribute)
        if (name, kind, attribute) == ("GaussianHMM", "spherical", "covars_"):
            expected = expected[:: len(expected) // 3]  # hmmlearn repeats each for every feature
        assert_allclose(getattr(ours, attribute), expected, rtol=1e-7, atol=1e-11)
    uncounted = 2 * (name == "GMMHMM")  # hmmlearn counts the mixing weights of one state only
    assert_allclose(ours.aic(X), theirs.aic(X) + 2 * uncounted)
    assert_allclose(ours.bic(X), theirs.bic(X) + np.log(400) * uncounted)
    assert (np.diff(ours.history_["objective"]) > 0).all()


@pytest.mark.parametrize(("name", "kind"), FAMILIES)
def test_inference(name, kind):
    ours, theirs = build(name, kind), build(name, kind, library=peer)
    X = ours.sample(400, random_state=0)[0]
    assert_allclose(ours.score(X, LENGTHS), theirs.score(X, LENGTHS), rtol=1e-12)
    assert_allclose(ours.predict_proba(X, LENGTHS), theirs.predict_proba(X, LENGTHS), atol=1e-10)
    assert_allclose(ours.decode(X, LENGTHS)[0], theirs.decode(X, LENGTHS)[0], rtol=1e-12)
    assert_array_equal(ours.predict(X, LENGTHS), theirs.predict(X, LENGTHS))
    assert_array_equal(ours.decode(X, algorithm="map")[1], theirs.decode(X, algorithm="map")[1])
    assert_allclose(ours.get_stationary_distribution(), theirs.get_stationary_distribution())


@pytest.mark.parametrize(("name", "kind"), FAMILIES)
@pytest.mark.parametrize(("d", "in_pieces"), [(1, False), (4, False), (3, True)])
def test_em_takes_the_same_course(request, name, kind, d, in_pieces):
    if in_pieces:
        request.getfixturevalue("small_blocks")
    assert_same_fit(name, kind, d)


@pytest.mark.parametrize(
    ("name", "kind", "options"),
    [
        ("CategoricalHMM", None, {"emissionprob_prior": 3.0, "startprob_prior": 2.0}),
        ("CategoricalHMM", None, {"transmat_prior": 1 + 9 * np.eye(3), "params": "te"}),
        ("GaussianHMM", "full", {"params": "mc"}),
        ("GaussianHMM", "diag", {"params": "tm"}),
        *[
            (
                "GaussianHMM",
                kind,
                {"means_prior": 1.0, "means_weight": 2.0, "covars_prior": 0.5, "covars_weight": 6},
            )
            for kind in KINDS
        ],
        *[
            ("GMMHMM", kind, {"weights_prior": 3.0, "covars_prior": 0.5, "covars_weight": 2.0})
            for kind in KINDS
        ],
    ],
)
def test_priors_and_held_parameters_mean_the_same(name, kind, options):
    assert_same_fit(name, kind, **options)
