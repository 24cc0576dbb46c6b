"""pystruct's end of a race. A script for Python 3.6 that fits once for each input line."""

import json
import sys

import numpy as np


def serve(path, C, gap):
    from pystruct.learners import FrankWolfeSSVM
    from pystruct.models import ChainCRF

    with np.load(path) as file:
        X, y = (np.split(file[name], np.cumsum(file["lengths"])[:-1]) for name in "Xy")
    for _ in sys.stdin:
        model = FrankWolfeSSVM(ChainCRF(), C=float(C), tol=float(gap), random_state=0).fit(X, y)
        print(json.dumps(model.w.tolist()), flush=True)


if __name__ == "__main__":
    serve(*sys.argv[1:])
