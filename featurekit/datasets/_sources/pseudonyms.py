"""Names for patients and scans that stay the same from run to run, and reveal no id.

A hospital's ids are short, so a plain hash of one is found by trying them all. These are hashed
with a secret key, which never leaves the user's machine.
"""

import hmac
import os
import secrets
from functools import cache
from pathlib import Path

import platformdirs
from filelock import FileLock

from featurekit._core.files import atomic_path
from featurekit._core.messages import Message, log


def pseudonym(prefix: str, identity: str) -> str:
    """As in ``id-3fbbce0a91d2``."""
    key = os.environ.get("FEATUREKIT_KEY") or _stored_key(
        platformdirs.user_config_path("featurekit")
    )
    return f"{prefix}-{hmac.digest(os.fsencode(key), os.fsencode(identity), 'sha256')[:6].hex()}"


@cache
def _stored_key(folder: Path) -> str:
    """The user's key, which is made on first use."""
    path = folder / "key"
    try:
        if not path.exists():
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with FileLock(folder / "key.lock"):
                if not path.exists():
                    with atomic_path(path) as partial:
                        partial.write_text(secrets.token_hex(32))
        key = path.read_text().strip()
        if key:
            return key
        reason = "it is empty"
    except OSError as error:
        reason = error.strerror or str(error)
    text = (
        f"Cannot keep a key in {path} ({reason}), so patients' neutral ids hold for this run "
        "alone. Set FEATUREKIT_KEY to a long secret to keep them."
    )
    log(Message("key_not_kept", "warning", text))
    return secrets.token_hex(32)
