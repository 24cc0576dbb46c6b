import numpy as np
import pytest

from fastml.structured._vocabulary import Vocabulary, pack


@pytest.mark.parametrize("letters", ["ab", "aé東\U0001f600\ud800", "a\0"])
def test_equals_a_dict(letters):
    rng = np.random.default_rng(0)

    def strings(count):
        """Many share a long beginning, and their lengths fall on both sides of every word size."""
        tails = (
            "".join(letters[k] for k in rng.integers(len(letters), size=rng.integers(9)))
            for _ in range(count)
        )
        return ["a" * rng.integers(35) + tail for tail in tails]

    vocabulary, expected = Vocabulary(), {}
    for count in (0, 1, 50, 9000):
        vocabulary, new = Vocabulary(vocabulary), strings(count)
        numbers = vocabulary.numbers(pack([new[:7], [], new[7:]], count), grow=True)
        assert numbers.tolist() == [expected.setdefault(name, len(expected)) for name in new]
    assert list(vocabulary) == list(expected)
    others = strings(500)
    assert vocabulary.numbers(pack([others], 500)).tolist() == [expected.get(s, -1) for s in others]
    assert (vocabulary[new[0]], "z" in vocabulary) == (expected[new[0]], False)
