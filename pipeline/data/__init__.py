"""Loading, reduction and splits."""
