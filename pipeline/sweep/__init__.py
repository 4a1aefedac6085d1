"""The only code that knows Ray and MLflow, and the store of finished runs."""
