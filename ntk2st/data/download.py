"""Fetch a published file, and keep it only if it is whole."""

import hashlib
import sys
from http.client import HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory

from torch.hub import download_url_to_file

from ntk2st.errors import InputError


def fetch(url: str, md5: str, folder: Path) -> Path:
    """Download ``url`` into ``folder`` under its own name, and return the file.

    Raises:
        InputError: If the transfer fails or the checksum is not ``md5``. No file is left.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".download-", dir=folder) as scratch:
        path = Path(scratch, url.rpartition("/")[2])
        try:
            download_url_to_file(url, str(path), progress=sys.stderr.isatty())
        except (OSError, HTTPException) as error:
            raise InputError(
                f"cannot download {url} ({error}); try again, or put that file in {folder}"
            ) from None
        found = hashlib.md5(path.read_bytes(), usedforsecurity=False).hexdigest()
        if found != md5:
            raise InputError(f"{url} arrived with MD5 {found}, not {md5}, and was discarded")
        return path.replace(folder / path.name)
