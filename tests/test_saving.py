import json
import os
import pickle
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from sklearn import preprocessing
from sklearn.feature_extraction import DictVectorizer, text
from sklearn.pipeline import make_pipeline

import fastml
from fastml import _saving, bandits, cluster, hmm, neighbors, structured, svm
from fastml.bandits import UCB1, Interval
from fastml.linear import Perceptron
from fastml.text import TokenFeatures
from support import run_python

FORMAT_1 = Path(__file__).parent / "format_1"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.fastml"


def round_trip(value, path):
    fastml.save(value, path)
    return fastml.load(path)


@pytest.mark.parametrize(
    "value",
    [
        None,
        [True, 1, -0.0, 2**100, float("inf"), "na\u00efve \ud800", b"\x00\xff"],
        {1: "a", ("b", 2): {"tuple": [()]}, None: {frozenset({3}), 4}},
        [np.float32(1.5), np.str_("x"), np.str_(""), np.uint64(2**63), np.bool_(True)],
        [np.dtype("f4"), np.float32, float],
        Interval(1.0, None, [2]),
        UCB1(0.5),
    ],
)
def test_values_keep_their_types(value, path):
    loaded = round_trip(value, path)
    assert loaded == value and type(loaded) is type(value)
    if isinstance(value, list):
        assert repr(loaded) == repr(value)


@pytest.mark.parametrize(
    "array",
    [
        np.arange(12, dtype=np.float32).reshape(3, 4).T,
        np.arange(10)[::3],
        np.empty((0, 3)),
        np.array(2.5),
        np.array(["spam", "\u00e9"]),
        np.array([["a", 1], [None, (2, 3)]], object),
        np.array(["2020-01-01"], "datetime64[D]"),
        np.broadcast_to(np.arange(3), (2, 3)),
    ],
)
def test_arrays(array, path):
    loaded = round_trip(array, path)
    np.testing.assert_array_equal(loaded, array, strict=True)
    assert loaded.flags.writeable == array.flags.writeable


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
def test_sparse_matrices(kind, path):
    dense = np.eye(3, 5, dtype=np.float32)
    loaded = round_trip(kind(dense), path)
    np.testing.assert_array_equal(loaded.toarray(), dense, strict=True)


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_generators_go_on_where_they_were(make, path):
    generator = make(0)
    generator.normal()
    assert list(round_trip(generator, path).normal(size=3)) == list(generator.normal(size=3))


def test_a_fitted_pipeline(path):
    X = np.random.default_rng(0).normal(size=(50, 3))
    y = np.where(X[:, 0] > 0, "yes", "no")
    model = make_pipeline(preprocessing.StandardScaler(), Perceptron(random_state=0)).fit(X, y)
    loaded = round_trip(model, path)
    np.testing.assert_array_equal(loaded.decision_function(X), model.decision_function(X))
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))


@pytest.mark.parametrize(
    ("step", "X"),
    [
        (text.TfidfVectorizer(), ["a red fox", "red hen"]),
        (text.CountVectorizer(stop_words="english"), ["the red fox", "red hen"]),
        (DictVectorizer(), [{"a": 1}, {"b": "x"}]),
        (preprocessing.OneHotEncoder(), [["a"], ["b"]]),
        (preprocessing.MinMaxScaler(), [[1], [3]]),
    ],
)
def test_scikit_learns_transformers(step, X, path):
    expected = sparse.csr_array(step.fit_transform(X))
    assert abs(sparse.csr_array(round_trip(step, path).transform(X)) - expected).max() < 1e-15


POINTS = np.random.default_rng(0).normal(size=(60, 3))
CLASSES = POINTS.argmax(axis=1)
COUNTS = CLASSES[:, None]
TAGS = [[str(label) for label in part] for part in np.split(CLASSES, 6)]
MODELS = [
    (hmm.CategoricalHMM(2, n_iter=2), "score", COUNTS, None),
    (hmm.PoissonHMM(2, n_iter=2), "score", COUNTS, None),
    (hmm.SpectralHMM(2), "score", COUNTS, None),
    (hmm.GaussianHMM(2, n_iter=2), "score", POINTS, None),
    (hmm.GMMHMM(2, n_mix=2, n_iter=2), "score", POINTS, None),
    (cluster.GaussianMixture(2), "predict_proba", POINTS, None),
    (cluster.KMeans(2), "predict", POINTS, None),
    (neighbors.NearestNeighbors(), "kneighbors", POINTS, None),
    (neighbors.KNeighborsClassifier(), "predict_proba", POINTS, CLASSES),
    (neighbors.KNeighborsRegressor(), "predict", POINTS, CLASSES),
    (svm.SVC(), "decision_function", POINTS, CLASSES),
    (svm.LinearSVC(), "decision_function", POINTS, CLASSES),
    (svm.KernelPerceptron(), "decision_function", POINTS, CLASSES),
    (Perceptron(average=True), "decision_function", POINTS, CLASSES),
    (structured.StructuredPerceptron(max_iter=2), "predict", np.split(POINTS, 6), TAGS),
    (structured.StructuredSVM(max_iter=2), "predict", np.split(POINTS, 6), TAGS),
    (make_pipeline(TokenFeatures(), structured.CRF(max_iter=2)), "predict", TAGS, TAGS),
]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("model", "method", "X", "y"), MODELS, ids=[type(case[0]).__name__ for case in MODELS]
)
def test_every_model_answers_as_before_and_names_no_private_module(model, method, X, y, path):
    loaded = round_trip(model.fit(X) if y is None else model.fit(X, y), path)
    np.testing.assert_equal(getattr(loaded, method)(X), getattr(model, method)(X))
    with zipfile.ZipFile(path) as archive:
        assert not re.search(r'"fastml[\w.]*\._[a-z]', archive.read("model.json").decode())


def test_a_new_process_finds_the_classes(path):
    fastml.save(neighbors.NearestNeighbors().fit(POINTS), path)
    assert run_python(f"import fastml; print(fastml.load({str(path)!r}).n_samples_fit_)") == "60"


# The files in FORMAT_1 stand for users' files. Change the code to suit them, never the reverse.


def test_agents_of_format_1_go_on_as_they_would_have():
    for agent, pending, expected in fastml.load(FORMAT_1 / "agents.fastml"):
        agent.update(pending, 1)
        for turn, arm in enumerate(expected):
            choice = agent.choose([1, turn % 3])
            assert choice.arm == arm
            agent.update(choice, turn % 5 / 4)


def simulate_as_in_format_1(**options):
    policies = {"UCB1": UCB1(), "Thompson": bandits.Thompson()}
    arms = bandits.Delayed(bandits.BernoulliArms([0.5, 0.45, 0.3]), delay=2)
    return bandits.simulate(policies, arms, 500, 3, steps=4, random_state=0, **options)


def test_a_checkpoint_of_format_1_resumes_to_the_result_of_format_1(path):
    shutil.copy(FORMAT_1 / "checkpoint.fastml", path)
    assert any(t for _, _, _, t, _ in fastml.load(path)["jobs"])
    resumed, saved = (
        simulate_as_in_format_1(checkpoint=path),
        fastml.load(FORMAT_1 / "result.fastml"),
    )
    assert str(resumed) == str(saved)
    for name, result in saved.items():
        assert result.policy == resumed[name].policy
        for field in ("regret", "pulls", "rewards", "means", "recommended", "best_arm_rate"):
            np.testing.assert_array_equal(getattr(result, field), getattr(resumed[name], field))


def test_an_hmm_of_format_1_answers_as_it_did():
    model, stream, X, expected = fastml.load(FORMAT_1 / "hmm.fastml")
    assert model.score(X) == pytest.approx(expected["score"])
    np.testing.assert_allclose(model.predict_proba(X), expected["posteriors"], atol=1e-9)
    np.testing.assert_allclose(stream.extend(X), expected["filtered"], atol=1e-9)
    assert model.set_params(warm_start=True).fit(X).score(X) >= expected["score"] - 1e-6


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_models_of_format_1_answer_as_they_did():
    inputs, cases = fastml.load(FORMAT_1 / "models.fastml")
    assert len(cases) == 19
    for model, method, name, expected, refit in cases:
        X, y = inputs[name]
        answer = np.asarray(getattr(model, method)(X))
        if answer.dtype.kind == "f":
            np.testing.assert_allclose(answer, expected, atol=1e-9, err_msg=repr(model))
        else:
            np.testing.assert_array_equal(answer, expected, err_msg=repr(model))
        if refit:  # what it kept for carrying on is usable too
            getattr(model, refit)(X, y)


class Own(UCB1):
    pass


def test_what_cannot_be_saved_is_named_and_the_old_file_stays(path):
    fastml.save("old", path)
    loop = []
    loop.append(loop)
    for value, message in [
        ({"a": [Own()]}, r"model\['a'\]\[0\].*Own, which is not one of fastml's classes"),
        (Perceptron(callback=print), "model.callback: it is print, which is code"),
        (loop, "contains itself"),
    ]:
        with pytest.raises(TypeError, match=message):
            fastml.save(value, path)
    assert fastml.load(path) == "old"


def test_a_failed_write_leaves_the_old_file_and_no_draft(path, monkeypatch):
    def fail(descriptor):
        raise OSError("disk full")

    fastml.save("old", path)
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="disk full"):
        fastml.save("new", path)
    assert fastml.load(path) == "old" and os.listdir(path.parent) == [path.name]


def test_no_damage_goes_unnoticed(path):
    fastml.save({"weights": np.arange(4.0)}, path)
    intact = path.read_bytes()
    flipped = [intact[:i] + bytes([intact[i] ^ 0x41]) + intact[i + 1 :] for i in range(len(intact))]
    for damaged in [*flipped, intact[:-30], b"", pickle.dumps(1)]:
        path.write_bytes(damaged)
        try:
            loaded = fastml.load(path)
        except ValueError as error:
            assert path.name in str(error)
        else:  # a byte that the archive does not use, such as a date
            assert len(damaged) == len(intact) and list(loaded["weights"]) == [0, 1, 2, 3]


def rewrite(path, reseal, **changes):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    parts["model.json"] = json.dumps(json.loads(parts["model.json"]) | changes).encode()
    if reseal:
        parts["sha256"] = _saving._digest(parts["model.json"], [])
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)


@pytest.mark.parametrize(
    ("reseal", "changes", "message"),
    [
        (False, {"model": 2}, "edited"),
        (True, {"format": 99}, "format 99"),
        (
            True,
            {"model": {"call": ["fractions.Fraction", [1]]}},
            "not a class that fastml saves",
        ),
        (
            True,
            {"model": {"call": ["fastml.Path", []]}},
            "not a class that fastml saves",
        ),
        (
            True,
            {"model": {"object": ["fastml.__main__.x", {}]}},
            "not a class that fastml saves",
        ),
        (True, {"model": {"call": ["fastml.Progress", []]}}, "not saved as a call"),
        (True, {"model": {"record": ["fastml.Progress", {}]}}, "not saved as a record"),
        (True, {"model": {"object": ["fastml.future.Model", {}]}}, "cannot import"),
        (
            True,
            {"model": {"object": ["fastml.bandits.UCB1", {"exploration": -1}]}},
            "exploration",
        ),
        (
            True,
            {"model": {"sparse": ["csr_array", {"tuple": [1, 1]}, [1], [5], [0, 1]]}},
            "indices",
        ),
        (True, {"model": {"unknown": 1}}, "not an intact file"),
    ],
)
def test_edited_files_are_refused(reseal, changes, message, path):
    fastml.save(1, path)
    rewrite(path, reseal, **changes)
    with pytest.raises(ValueError, match=message):
        fastml.load(path)
