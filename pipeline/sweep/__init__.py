"""From planned runs to finished ones: the store, packs and Ray."""
