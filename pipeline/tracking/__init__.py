"""MLflow, and the outbox of what it should hold."""
