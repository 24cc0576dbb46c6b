"""Bandit policies, the worlds that they play in, and the loop that brings the two together.

A policy is a variant with two methods.

``choose(context, allowed, key, t) -> (arm, probability)``
    Picks among the arms that are 1 in `allowed`, with the random numbers of decision `t` under
    `key`. It writes only scratch space. The probability is 0 if it has no closed form.
``learn(context, arm, reward, probability, key)``
    Takes in one reward.

A context has one row for all arms or one for each. Arrays along the arms are padded to a whole
number of vectors, and `allowed` is 0 in the padding. All state is float64, counts included.
"""
