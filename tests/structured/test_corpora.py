"""Accuracy on public data."""

import functools

import pytest
from sklearn.pipeline import make_pipeline

from catalogue import datasets, text
from fastml.structured import CRF, StructuredSVM
from fastml.text import TokenFeatures


def test_ocr_letters():
    data = datasets.ocr_letters()
    model = StructuredSVM(C=0.1).fit(data.X_train, data.y_train)
    assert model.score(data.X_test, data.y_test) >= 0.785
    # pystruct's dual and primal after 100 passes enclose the optimum, and so must ours.
    assert model.objective_ > 240.88 and model.objective_ - model.duality_gap_ < 247.03


@functools.cache
def corpus(name):
    read, templates, _, error = text.CORPORA[name]
    data, features = read(), TokenFeatures(templates)
    return data, features.fit_transform(data.X_train), features.transform(data.X_test), error


@pytest.mark.parametrize(("name", "least"), [("ewt", 0.940), ("conll2000", 0.934)])
def test_each_learner(learner, name, least):
    data, train, test, error = corpus(name)
    assert 1 - error(data, learner().fit(train, data.y_train).predict(test)) >= least


def test_the_default_pipeline_from_raw_words():
    data = text.ud_english_ewt()
    model = make_pipeline(TokenFeatures(), CRF()).fit(data.X_train, data.y_train)
    assert model.score(data.X_test, data.y_test) >= 0.95
