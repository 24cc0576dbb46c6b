import pickle

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import fastml
from fastml.structured import CRF
from fastml.text import TokenFeatures

TEMPLATES = [
    "bias",
    "prefix2[1]",
    "word[-2,1]",
    "lower[0] word[1,1]",
    "lower[0] word[1,1] suffix1[-1]",
]


def sentences(seed, n_letters):
    rng = np.random.default_rng(seed)

    def token():
        return "".join(rng.choice(list("aAbéc"[:n_letters]), rng.integers(1, 4))), rng.choice(
            ["N", "V"]
        )

    return [[token() for _ in range(size)] for size in rng.integers(0, 6, 80)]


def plain_names(sentence, t):
    def at(shift, view):
        return (
            "<s>"
            if t + shift < 0
            else "</s>"
            if t + shift >= len(sentence)
            else view(*sentence[t + shift])
        )

    return {
        "bias",
        f"prefix2[1]={at(1, lambda word, tag: word.lower()[:2])}",
        f"word[-2,1]={at(-2, lambda word, tag: tag)}",
        pair := f"lower[0]={sentence[t][0].lower()} word[1,1]={at(1, lambda word, tag: tag)}",
        f"{pair} suffix1[-1]={at(-1, lambda word, tag: word.lower()[-1])}",
    }


def test_equals_a_plain_loop_on_seen_and_unseen_words():
    train, test = sentences(0, 3), sentences(1, 5)
    features = TokenFeatures(TEMPLATES)
    fitted = features.fit_transform(train)
    before, names = pickle.dumps(features), features.get_feature_names_out()
    assert len(set(names)) == len(names)
    for X, given, known in ((fitted, train, None), (features.transform(test), test, set(names))):
        for matrix, sentence in zip(X, given, strict=True):
            for t, row in enumerate(matrix.toarray()):
                expected = plain_names(sentence, t)
                assert set(names[row == 1]) == (expected & known if known else expected)
    assert pickle.dumps(features) == before


def test_saving(tmp_path):
    features, test = TokenFeatures().fit(sentences(0, 3)), sentences(1, 5)
    fastml.save(features, tmp_path / "features")
    difference = (
        fastml.load(tmp_path / "features").transform(test).matrix - features.transform(test).matrix
    )
    assert difference.nnz == 0


def test_shapes_in_any_script():
    features = TokenFeatures(["shape[0]"])
    X = features.fit_transform([["Ἀθῆναι", "हिन्दी", "東京", "٣٤.٦", "McD-2", "", "<s>"]])
    shapes = [name[9:] for name in features.get_feature_names_out()[X.matrix.indices]]
    assert shapes == ["Xx", "x", "x", "d.d", "XxX-d", "", "<x>"]


def test_affixes_and_shapes_count_characters_not_bytes():
    words = ["Ünï東\U0001f600", "é", "", "a\0\0b", "——§…d1", "ΔΣ", "11"]
    features = TokenFeatures(["prefix2[0]", "suffix3[0]", "shape[0]"])
    columns = features.fit_transform([words]).matrix.indices
    found = [name.partition("=")[2] for name in features.get_feature_names_out()[columns]]
    assert found[0::3] == [word.lower()[:2] for word in words]
    assert found[1::3] == [word.lower()[-3:] for word in words]
    assert found[2::3] == ["Xx\U0001f600", "x", "", "x\0x", "—§…xd", "X", "d"]


def test_pipeline_in_a_grid_search():
    X = [sentence for sentence in sentences(0, 3) if sentence]
    y = [[tag for _, tag in sentence] for sentence in X]
    grid = {"tokenfeatures__templates": [["lower[0]"], None]}
    search = GridSearchCV(make_pipeline(TokenFeatures(), CRF()), grid, cv=2).fit(X, y)
    assert (search.best_index_, search.best_score_ > 0.95) == (1, True)
    assert (search.predict([]), search.predict([[]])) == ([], [[]])


@pytest.mark.parametrize(
    ("templates", "X", "message"),
    [
        (None, ["a whole sentence"], "a sentence, must be a list"),
        (None, [["a"], ["b", None]], "None at step 1 of sequence 1"),
        (None, [[("a", "N"), ("b",)]], "equally many"),
        (None, [[]], "no words"),
        (["stem[0]"], [["a"]], "cannot read the template"),
        (["word[0,1]"], [["a"]], "tokens have 1"),
        ("word[0]", [["a"]], "templates must be a list"),
    ],
)
def test_bad_input(templates, X, message):
    with pytest.raises((TypeError, ValueError), match=message):
        TokenFeatures(templates).fit(X)
