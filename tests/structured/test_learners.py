"""The contract that every learner keeps: inputs, constraints, resuming, errors and threads."""

import itertools
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score

import fastml
from fastml.structured import CRF, Chain, Multiclass, SequenceMatrix, StructuredPerceptron
from support import assert_interruptible


def test_numeric_forms_give_one_model(learner, arrays):
    X, y = arrays
    matrix, labels, lengths = np.vstack(X), np.hstack(y), list(map(len, X))
    model = learner().fit(X, y)
    for given in [
        ([x.tolist() for x in X], [own.tolist() for own in y]),
        ([sparse.coo_matrix(x) if i % 2 else x for i, x in enumerate(X)], y),
        (np.asfortranarray(matrix), labels, lengths),
        (sparse.csc_array(matrix), labels, lengths),
        (SequenceMatrix(sparse.csr_array(matrix), lengths), y),
    ]:
        np.testing.assert_allclose(learner().fit(*given).coef_, model.coef_, atol=1e-6)
    np.testing.assert_array_equal(model.predict(matrix, lengths), np.hstack(model.predict(X)))
    assert model.predict(X[1]).tolist() == model.predict(X)[1]


def test_named_forms_give_one_model(learner, strings):
    X, y = strings
    model = learner().fit(X, y)
    for convert in (tuple, lambda token: dict.fromkeys(token, True)):
        other = learner().fit([list(map(convert, x)) for x in X], y)
        assert other.vocabulary_ == model.vocabulary_
        np.testing.assert_array_equal(other.weights_, model.weights_)
    assert model.score(X, y) > 0.8
    assert "hint=B-X" in dict(model.top_features(5)["B-X"])


def test_dicts_are_flattened_as_crfsuite_does():
    token = {"a": "x", "b": -2.5, "c": False, "d": ["p", "q"], "e": {"f": 3}, "g": np.ones(2) / 4}
    model = StructuredPerceptron(max_iter=1, shuffle=False).fit([[token], [[]]], [[1], [0]])
    expected = {"a:x": 1, "b": -2.5, "d:p": 1, "d:q": 1, "e:f": 3, "g:0": 0.25, "g:1": 0.25}
    assert dict(zip(model.vocabulary_, model.coef_[1], strict=True)) == expected


def test_embeddings_in_dicts_take_memory_like_arrays():
    vectors = np.random.default_rng(0).normal(size=(100, 20, 300))
    X = [[{"word": str(t), "vector": row} for t, row in enumerate(x)] for x in vectors]
    y = (vectors[..., 0] > 0).astype(int)
    model = StructuredPerceptron().fit(X[:2], y[:2])
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * vectors.nbytes
    assert model.score(X, y) > 0.9


def test_a_negative_feature_survives_the_cut_off():
    X = [[{"minus": -1.0}, {"plus": 1.0}]] * 3 + [[{"rare": 9.0}]]
    model = CRF(min_freq=2).fit(X, [["a", "b"]] * 3 + [["a"]])
    assert model.coef_.any(axis=0).tolist() == [True, True, False]


def test_novelties_and_empty_sequences_are_harmless(learner, strings):
    X, y = strings
    model = learner().fit([[], *X], [[], *y])
    novel = [[[*token, "new"] for token in x] for x in X]
    assert model.predict([[], *novel]) == [[], *model.predict(X)]
    assert (model.predict([]), model.predict([[]]), len(model.predict([[[]]])[0])) == ([], [[]], 1)
    assert model.score([[["bias"]]], [["never seen"]]) == 0


@pytest.mark.parametrize(
    ("forbidden", "n_valid"),
    [("BIO", 13), ([(None, "I-X"), ("O", "I-X")], 13), ([("I-X", None)], 18)],
)
def test_forbidden_transitions_hold_in_every_decoder(learner, strings, forbidden, n_valid):
    X, y = zip(
        *[(x, tags) for x, tags in zip(*strings, strict=True) if tags[-1] != "I-X"], strict=True
    )
    model = learner(structure=Chain(forbidden=forbidden)).fit(X, y)
    tempting = [[["hint=I-X"] * 9] * 3]
    ranked = model.predict_k_best(tempting, 99)[0]
    assert len(ranked) == n_valid
    assert model.predict(tempting)[0] == ranked[0].labels != ["I-X"] * 3
    if learner is CRF:
        assert sum(np.exp(one.score) for one in ranked) == pytest.approx(1)
        assert model.log_probability(tempting, [["I-X"] * 3]) == -np.inf


@pytest.mark.parametrize("tags", ["BIEOS", "BILOU"])
def test_schemes_with_closing_tags(tags):
    B, I, E, O, S = labels = [f"{tag}-X".replace("O-X", "O") for tag in tags]  # noqa: E741
    scheme = Chain(forbidden=tags.replace("EO", "OE"))
    model = CRF(structure=scheme).fit([[["a"]] * 5], [labels])
    found = {tuple(one.labels) for one in model.predict_k_best([[["a"]] * 2], 99)[0]}
    assert found == {(B, E), *itertools.product((O, S), repeat=2)}
    assert model.log_probability([[["a"]] * 3], [[B, I, E]]) > -np.inf


def test_allowed_labels_hold_in_training_and_decoding(learner, strings):
    X, y = strings
    assert not np.any(abs(learner().fit(X, y, allowed=y).weights_) > 1e-9)  # nothing to learn
    model, x = learner().fit(X, y), [[["hint=O"]] * 3]
    allowed = [["I-X", None, {"B-X", "I-X", "unknown"}]]
    ranked = model.predict_k_best(x, 99, allowed=allowed)[0]
    assert len(ranked) == 6
    assert model.predict(x, allowed=allowed) == [ranked[0].labels]
    with pytest.raises(ValueError, match=r"impossible.*step 1"):
        model.predict(x, allowed=[[None, [], None]])


def test_a_crf_learns_from_partly_labelled_sequences(strings):
    X, y = strings
    partly = [
        [tag if (i + t) % 2 else None for t, tag in enumerate(own)] for i, own in enumerate(y)
    ]
    assert CRF().fit(X, partly).score(X, y) > 0.8
    with_blank = CRF(tol=1e-9).fit([*X, X[0]], [*y, None])
    assert with_blank.objective_ == pytest.approx(CRF(tol=1e-9).fit(X, y).objective_)


@pytest.mark.parametrize("average", [False, True])
def test_partial_fit_equals_an_unbroken_run(strings, average):
    X, y = strings
    X, y = [[["bias"]], *X], [["B-X"], *y]  # so that the later labels are new
    X[1], y[1] = [["hint=O"], ["hint=B-X"], ["hint=I-X"]], ["O", "B-X", "I-X"]
    options = {"shuffle": False, "average": average}
    stream = StructuredPerceptron(**options)
    for x, tags in 2 * list(zip(X, y, strict=True)):
        stream = pickle.loads(pickle.dumps(stream.partial_fit([x], [tags])))
    whole = StructuredPerceptron(max_iter=2, **options).fit(X, y)
    np.testing.assert_array_equal(stream.weights_, whole.weights_)


def test_a_new_label_leaves_old_weights_with_their_labels():
    model = StructuredPerceptron(average=False).fit([[["b"], ["z"]]], [["b", "z"]])
    before = model.coef_.copy(), model.transitions_.copy()
    model.partial_fit([[["m"]]], [["m"]])
    np.testing.assert_array_equal(model.coef_[::2, :2], before[0])
    np.testing.assert_array_equal(model.transitions_[::2, ::2], before[1])
    assert model.predict([[["m"]]]) == [["m"]]


def test_crf_warm_start(strings):
    model = CRF(warm_start=True).fit(*strings)
    assert model.n_iter_ > 3 * model.fit(*strings).n_iter_


def test_early_stopping_keeps_the_best_weights(learner, strings):
    X, y = strings
    model = learner(max_iter=500, n_iter_no_change=2)
    model.fit(X[:25], y[:25], validation=(X[25:], y[25:]))
    assert model.stop_reason_ == "validation"
    assert model.score(X[25:], y[25:]) == model.history_["validation_accuracy"].max()


def test_model_selection(learner, strings):
    assert cross_val_score(learner(), *strings, cv=2).min() > 0.6
    search = GridSearchCV(learner(structure=Chain()), {"structure__ends": [False, True]}, cv=2)
    assert search.fit(*strings).best_score_ > 0.6


def test_threads_change_nothing(learner, strings, small_blocks, monkeypatch):
    monkeypatch.setattr("fastml.structured._learner._SLICE", 1000)
    one, three = (learner(n_jobs=n).fit(*strings) for n in (1, 3))
    np.testing.assert_array_equal(one.weights_, three.weights_)
    before = pickle.dumps(three)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(three.predict, [strings[0]] * 8)) == [one.predict(strings[0])] * 8
    assert pickle.dumps(three) == before


def test_a_saved_model_predicts_and_resumes_alike(learner, strings, tmp_path):
    model = learner(warm_start=True, structure=Chain(forbidden="BIO")).fit(*strings)
    fastml.save(model, tmp_path / "model")
    loaded = fastml.load(tmp_path / "model")
    assert loaded.predict(strings[0]) == model.predict(strings[0])
    np.testing.assert_array_equal(loaded.fit(*strings).weights_, model.fit(*strings).weights_)


def test_stored_models_leave_out_weights_of_zero():
    model = CRF().fit([[[str(k)] for k in range(2000)]], [[k % 40 for k in range(2000)]])
    stored = pickle.dumps(model)
    assert len(stored) < model.weights_.nbytes / 5
    np.testing.assert_array_equal(pickle.loads(stored).weights_, model.weights_)


def test_ctrl_c(learner, strings):
    model = learner().fit(*strings)
    stream = clone(model).set_params(max_iter=10**9)
    assert_interruptible(lambda: [stream.fit(*strings) for _ in itertools.count()])


ONE = [[["a"], ["b"]]]


@pytest.mark.parametrize(
    ("X", "y", "structure", "message"),
    [
        ([["a", "b"]], [[0, 1]], None, "TokenFeatures"),
        ([[["a", 1]]], [[0]], None, "only strings"),
        ([[["a", ["b"]]]], [[0]], None, "only strings"),
        ([[{"a": object()}]], [[0]], None, "step 0: feature 'a'"),
        ([[["a"]], [{"a": np.nan}]], [[0], [1]], None, "nan at step 0 of sequence 1"),
        ([np.ones((1, 2)), np.ones((1, 3))], [[0], [1]], None, r"X\[1\] has 3 features"),
        (ONE, [[0]], None, r"X\[0\] has 2 tokens but y\[0\] has 1"),
        (ONE, [], None, "1 sequences but y has 0"),
        (ONE, None, None, "y must be a list"),
        (ONE, ["ab"], None, r"y\[0\] must be a list"),
        (ONE, [[0, "a"]], None, "all strings or all integers"),
        (ONE, [[0, np.nan]], None, "all strings or all integers"),
        ([], [], None, "no tokens"),
        (ONE, [["O", "I-X"]], Chain(forbidden="BIO"), "y breaks.*step 1"),
        (ONE, [["N", "V"]], Chain(forbidden="BIO"), "needs labels such as"),
        (ONE, [[0, 1]], Chain(cost=np.ones((2, 2))), r"cost\[0, 0\] must be 0"),
        (ONE, [[0, 1]], Chain(cost=np.zeros((3, 3))), "cost must have shape"),
        (ONE, [[0, 1]], Chain, "structure must be"),
        ([[1.0], [np.inf]], [0, 1], Multiclass(), "NaN or infinity"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(learner, strings, X, y, structure, message):
    model = learner().fit(*strings).set_params(structure=structure)
    before = pickle.dumps(model)
    with pytest.raises((TypeError, ValueError), match=message):
        model.fit(X, y)
    assert pickle.dumps(model) == before


def test_bad_predictions(learner, strings, arrays):
    with pytest.raises(NotFittedError):
        learner().predict(ONE)
    model = learner().fit(*arrays)
    with pytest.raises(ValueError, match="fitted on matrices"):
        model.predict(strings[0])
    with pytest.raises(ValueError, match="5 features"):
        model.predict([np.ones((2, 5))])
    model.coef_[0, 0] = np.nan
    with pytest.raises(ValueError, match="coef_ holds NaN"):
        model.predict(arrays[0])


def test_only_the_crf_takes_unknown_labels():
    with pytest.raises(ValueError, match="step 1; only CRF"):
        StructuredPerceptron().fit(ONE, [["a", None]])
