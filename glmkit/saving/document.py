"""The envelope of a saved model: its format, version and checksum."""

import hashlib
import json
from pathlib import Path
from typing import Any

from glmkit._util import atomic
from glmkit._util.atomic import PathLike
from glmkit._util.version import __version__
from glmkit.errors import GlmkitError
from glmkit.model.state import FitState
from glmkit.saving.encode import encode
from glmkit.saving.migrate import MIGRATIONS

FORMAT = "glmkit-model"
FORMAT_VERSION = 3


def _canonical(model: Any) -> str:
    return json.dumps(model, sort_keys=True, separators=(",", ":"), allow_nan=False)


def _checksum(text: str) -> str:
    return hashlib.sha256(text.encode("ascii")).hexdigest()


def save(fit: FitState, path: PathLike) -> None:
    model = _canonical(encode(fit))
    head = {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        "glmkit": __version__,
        "sha256": _checksum(model),
    }
    atomic.write_text(path, f'{json.dumps(head)[:-1]},\n"model": {model}}}\n')


def read(path: PathLike) -> dict[str, Any]:
    """The model's data in the present format, once the envelope has proved it whole."""
    try:
        document = json.loads(Path(path).expanduser().read_text(encoding="utf-8-sig"))
        ours = isinstance(document, dict) and document.get("format") == FORMAT
        checksum = _checksum(_canonical(document.get("model"))) if ours else None
    except OSError as error:
        raise GlmkitError(f"Cannot read '{path}': {error.strerror}.") from None
    except (ValueError, RecursionError):
        raise GlmkitError(
            f"'{path}' is not a whole saved model: it is truncated, damaged or not JSON. Save it "
            "again."
        ) from None
    if not ours or not isinstance(version := document.get("version"), int) or version < 1:
        raise GlmkitError(f"'{path}' is not a model that glmkit saved.")
    if version > FORMAT_VERSION:
        raise GlmkitError(
            f"'{path}' has format version {version}, from a newer glmkit; this one reads up to "
            f"{FORMAT_VERSION}. Upgrade glmkit."
        )
    if checksum != document.get("sha256"):
        raise GlmkitError(
            f"'{path}' was edited or damaged after it was saved: its checksum is wrong. Save it "
            "again."
        )
    model: dict[str, Any] = document["model"]
    for older in range(version, FORMAT_VERSION):
        model = MIGRATIONS[older](model)
    return model
