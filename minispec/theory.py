"""What speculation should gain, from the acceptance rate α and the costs r and v."""


def tokens_per_round(alpha: float, k: int) -> float:
    """1 + α + … + α^K: one token is certain, and guess i stays only if the i − 1 before it did.

    The lab writes this sum as (1 − α^(K+1)) / (1 − α).
    """
    return sum(alpha**i for i in range(k + 1))


def speedup(alpha: float, k: int, r: float, v: float = 1.0) -> float:
    """Tokens in a round over the cost of a round, counted in plain steps of the target.

    A draft step costs `r`, and scoring K + 1 tokens costs `v`. The lab's formula takes v = 1,
    which holds while a pass spends its time reading the weights, however few tokens it scores.
    """
    return tokens_per_round(alpha, k) / (v + k * r)
