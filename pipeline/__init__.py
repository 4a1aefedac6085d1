"""infosweep measures information in neural networks."""
