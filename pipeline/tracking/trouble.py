"""Says why MLflow failed and what mends it, without the credentials that an error or an address may hold."""

import os
import re
import sqlite3
from collections.abc import Iterator
from urllib.parse import unquote, urlsplit

AGAIN = "the next `dvc repro` fills the gap"
SECRET_NAME = r"PASSWORD|TOKEN|SECRET|KEY"
# Errors of requests and urllib3, by name, since neither derives them from the built-in ones.
NO_ANSWER = ("ConnectionError", "NewConnectionError", "ProtocolError", "ReadTimeoutError", "ConnectTimeoutError")


def explain(error: Exception) -> str:
    address = os.environ.get("MLFLOW_TRACKING_URI", "")
    where = f"MLflow at {_without_secrets(address) or 'mlflow.db'}"
    causes = list(_chain(error))
    text = " ".join(map(str, causes))
    if is_unreachable(error):
        return f"{where} could not be reached. Once it is back, {AGAIN}."
    if "out-of-date database schema" in text:
        uri = '"$MLFLOW_TRACKING_URI"' if address else "sqlite:///mlflow.db"
        return (
            f"{where} has the schema of another MLflow version. Back it up and run `mlflow db upgrade {uri}`; {AGAIN}."
        )
    if missing := [cause.name for cause in causes if isinstance(cause, ModuleNotFoundError) and cause.name]:
        package = missing[0].partition(".")[0].replace("botocore", "boto3")
        return f"{where} needs the Python package {package} for its store or its artifacts. Install it, and {AGAIN}."
    if getattr(error, "error_code", None) in ("UNAUTHENTICATED", "CUSTOMER_UNAUTHORIZED", "PERMISSION_DENIED"):
        return (
            f"{where} refused these credentials. Set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or "
            f"MLFLOW_TRACKING_TOKEN, and {AGAIN}."
        )
    if not address and any(map(_is_damage, causes)):
        return "mlflow.db is damaged. Move it away, and `dvc repro` or `infosweep ui` builds it again."
    cause = " ".join(_without_secrets(str(error)).split())[:300]
    return f"{where} failed with {type(error).__name__}: {cause}. Once that is mended, {AGAIN}."


def is_unreachable(error: Exception) -> bool:
    """Whether the trouble may pass by itself: no connection, no answer in time, or a gateway without its server."""
    return any(
        isinstance(cause, ConnectionError | TimeoutError)
        or type(cause).__name__ in NO_ANSWER
        or re.search(r"too many (429|502|503|504) error responses", str(cause))
        for cause in _chain(error)
    )


def _is_damage(cause: BaseException) -> bool:
    if not isinstance(cause, sqlite3.DatabaseError):
        return False
    return not isinstance(cause, sqlite3.OperationalError) or "no such table" in str(cause)  # not a lock or a full disk


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _without_secrets(text: str) -> str:
    secrets = [value for name, value in os.environ.items() if re.search(SECRET_NAME, name) and len(value) > 3]
    if password := urlsplit(os.environ.get("MLFLOW_TRACKING_URI", "")).password:
        secrets += [password, unquote(password)]
    text = re.sub(r"(?<=://)\S*@", "", text)
    text = re.sub(r"\?\S+=\S*", "", text)  # a query may hold a signature or a password
    for secret in secrets:
        text = text.replace(secret, "***")
    return text
