"""Cut the genome of phage lambda into GC-rich and AT-rich stretches. See docs/data.md."""

import itertools
import os
from pathlib import Path

import numpy as np

from fastml.hmm import CategoricalHMM

fasta = Path(os.environ["FASTML_DATA"], "lambda_phage/lambda_virus.fa")
genome = "".join(fasta.read_text().splitlines()[1:])

model = CategoricalHMM(2, random_state=0).fit(genome)
print(f"log-likelihood {model.score(genome):.2f}")

gc_rich = model.emissionprob_[:, np.isin(model.symbols_, ["C", "G"])].sum(axis=1).argmax()
states = model.predict(genome)
for start, stop in itertools.pairwise([0, *np.flatnonzero(np.diff(states)) + 1, len(genome)]):
    share = sum(map(genome[start:stop].count, "CG")) / (stop - start)
    kind = "GC-rich" if states[start] == gc_rich else "AT-rich"
    print(f"{start + 1:6} to {stop:6}  {kind}  {share:.0%} GC")
