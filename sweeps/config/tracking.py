"""Where a sweep is mirrored in MLflow."""

import os
import re
from pathlib import Path
from typing import Annotated
from urllib.parse import unquote

from pydantic import AfterValidator, ValidationInfo

from search_space.inputs.errors import InputError
from search_space.inputs.schema import Record

SQLITE = "sqlite:///"
_SERVERS = ("http", "https", "postgresql", "mysql", "mssql", "databricks")


def sqlite_uri(path: Path) -> str:
    """SQLAlchemy decodes percent escapes in the path, and ends it at a question mark."""
    return SQLITE + str(path).replace("%", "%25").replace("?", "%3F")


def sqlite_path(uri: str) -> Path:
    return Path(unquote(uri.removeprefix(SQLITE)))


def _resolve_uri(uri: str, folder: Path) -> str:
    if uri.startswith(SQLITE) and uri != SQLITE:
        file, mark, options = uri.partition("?")
        return sqlite_uri((folder / sqlite_path(file).expanduser()).resolve()) + mark + options
    if re.split("[+:]", uri)[0] in _SERVERS:
        return uri
    raise ValueError(
        "MLflow no longer tracks to a plain folder. Give a database, such as "
        "sqlite:///mlflow.db, or a server, such as http://localhost:5000."
    )


def _check_uri(uri: str, info: ValidationInfo) -> str:
    return _resolve_uri(uri, info.context["folder"] if info.context else Path.cwd())


def hide_credentials(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


class Tracking(Record):
    uri: Annotated[str, AfterValidator(_check_uri)] | None = None

    def chosen_uri(self) -> str | None:
        """The user's own store, or None for the one in the sweep folder."""
        inherited = os.environ.get("MLFLOW_TRACKING_URI")
        if self.uri or not inherited:
            return self.uri
        try:
            return _resolve_uri(inherited, Path.cwd())
        except ValueError as error:
            raise InputError(f"MLFLOW_TRACKING_URI: {error}") from None
