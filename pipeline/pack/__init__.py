"""Many small networks trained as one batched model, with a leading member axis."""
