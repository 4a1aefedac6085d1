"""How much two contrastive views should share (Tian et al. 2020)."""
