import numpy as np
import pytest

from fastml.structured import CRF, StructuredPerceptron, StructuredSVM


@pytest.fixture(params=[StructuredPerceptron, StructuredSVM, CRF])
def learner(request):
    return request.param


@pytest.fixture
def arrays():
    """Twelve short sequences of dense tokens with three labels, too noisy to separate."""
    rng = np.random.default_rng(0)
    y = [rng.integers(3, size=size) for size in rng.integers(1, 5, 12)]
    return [np.eye(3, 4)[labels] + rng.normal(size=(len(labels), 4)) for labels in y], y


@pytest.fixture
def strings():
    """Sentences of string lists with valid BIO tags."""
    rng, X, y = np.random.default_rng(1), [], []
    for _ in range(40):
        tags = ["O"]
        for _ in range(rng.integers(1, 6)):
            tags.append(str(rng.choice(["O", "B-X"] + ["I-X"] * (tags[-1] != "O"))))
        y.append(tags[1:])
        hints = [tag if rng.random() < 0.8 else "O" for tag in y[-1]]
        X.append([["bias", f"hint={hint}", f"w={rng.integers(60)}"] for hint in hints])
    return X, y
