"""The five core kernels on real data. FASTML_DATA names the folder; see docs/data.md."""

import sys
from pathlib import Path

import numpy as np

from fastml.bandits import UCB1, BernoulliArms, simulate
from fastml.hmm import CategoricalHMM
from fastml.linear import Perceptron
from fastml.neighbors import KNeighborsClassifier
from fastml.structured import StructuredSVM

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))
from catalogue import datasets

genome, hmm = datasets.lambda_phage(), CategoricalHMM(2)
hmm.startprob_, hmm.transmat_ = [0.5, 0.5], [[0.999, 0.001], [0.001, 0.999]]
hmm.emissionprob_ = [[0.3, 0.2, 0.2, 0.3], [0.2, 0.3, 0.3, 0.2]]
print(f"HMM on lambda_phage: log-likelihood {hmm.fit(genome).score(genome):.2f}")

X, y, X_test, y_test = datasets.ocr_letters()
svm = StructuredSVM(C=0.1, random_state=0).fit(X, y)
print(f"Structural SVM on ocr_letters: {svm.score(X_test, y_test):.2%} of letters")

X, y, X_test, y_test = datasets.mnist()
for name, model in {
    "3-NN": KNeighborsClassifier(3),
    "Averaged perceptron": Perceptron(average=True, max_iter=10, tol=None),
}.items():
    print(f"{name} on mnist: {model.fit(X, y).score(X_test, y_test):.2%}")

result = simulate(UCB1(), BernoulliArms(np.linspace(0.1, 0.9, 10)), 100_000, 1000, random_state=0)
print(f"UCB1: regret {result.regret[:, -1].mean():.0f}, proven bound {result.upper_bound[-1]:.0f}")
