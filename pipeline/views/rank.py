"""How good a representation is, as far as can be told without labels."""

import torch
from torch import Tensor

RANKED_EXAMPLES = 1000  # of the training split, as a small validation split would cap the rank


def blind_score(rank: float, shared_bits: float, cap_bits: float) -> float:
    """The effective rank, times 4s(1 - s), where s is I_NCE as a share of its cap.

    The rank alone is highest for the mildest views, which teach least. Views that are always matched, or never, get 0.
    """
    share = min(max(shared_bits / cap_bits, 0.0), 1.0)
    return rank * 4 * share * (1 - share)


def effective_rank(features: Tensor) -> Tensor:
    """(members,) from (members, examples, size): exp of the entropy of the singular values' shares (RankMe)."""
    features = features.double().nan_to_num(0, 0, 0)
    features -= features.mean(1, keepdim=True)
    gram = features.mT @ features if features.shape[2] <= features.shape[1] else features @ features.mT
    values = torch.linalg.eigvalsh(gram).clamp_min(0).sqrt()  # several times faster than an SVD
    return torch.special.entr(values / values.sum(1, keepdim=True).clamp_min(1e-30)).sum(1).exp()
