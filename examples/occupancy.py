"""Tell from an office's sensors whether it is in use, with labels and without. See docs/data.md."""

import os
from pathlib import Path

import numpy as np

from fastml.hmm import GaussianHMM


def read(name: str) -> tuple[np.ndarray, np.ndarray]:
    """Temperature, humidity, light, CO2 and humidity ratio each minute, and the true state."""
    file = Path(os.environ["FASTML_DATA"], "occupancy", name)
    table = np.loadtxt(file, delimiter=",", skiprows=1, usecols=range(2, 8))
    return table[:, :5], table[:, 5].astype(int)


(X, occupied), (X_test, truth) = read("datatraining.txt"), read("datatest.txt")

taught = GaussianHMM(covariance_type="full").fit(X, states=occupied)
print(f"with labels: {np.mean(taught.predict(X_test) == truth):.1%} of minutes right")
live = taught.filter(X_test).argmax(axis=1)
print(f"with labels, from past readings only: {np.mean(live == truth):.1%}")

# Two states would separate night from day, so the third is for an empty room in daylight.
light_and_co2 = [2, 3]
model = GaussianHMM(3, random_state=0).fit(X[:, light_and_co2])
in_use = model.predict(X_test[:, light_and_co2]) == model.means_[:, 0].argmax()
print(f"without labels: {np.mean(in_use == truth):.1%}")
