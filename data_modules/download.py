"""Downloads that resume, and archives that unpack whole or not at all."""

import hashlib
import http.client
import os
import shutil
import tarfile
import urllib.error
import urllib.request
import zipfile
from pathlib import Path, PurePosixPath
from typing import Any

from vidcap.core.files import locked
from vidcap.core.progress import progress
from vidcap.errors import VidcapError, require


class NotDownloaded(Exception):
    """Its argument is the address of a file that a dry run would have had to fetch."""


def writable(folder: Path) -> bool:
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    return os.access(nearest, os.W_OK)


def download(url: str, folder: Path, md5: str | None = None) -> Path:
    """Fetch `url` into `folder` unless it is there. What an interrupted attempt got is kept."""
    path = folder / url.rsplit("/", 1)[-1]
    part = path.with_name(path.name + ".part")
    try:
        with locked(folder / ".lock", f"another run to finish downloading to {folder}"):
            if path.exists():
                return path
            _fetch(url, part)
            if md5:
                with part.open("rb") as content:
                    found = hashlib.file_digest(content, "md5").hexdigest()
                if found != md5:
                    part.unlink()
                    raise VidcapError(f"{url}: the download has the md5 {found}, not {md5}; try again")
            part.replace(path)
    except (OSError, http.client.HTTPException) as error:
        raise VidcapError(
            f"{url}: download failed ({error}); repeat the command to carry on, or put the file in {folder}"
        ) from error
    return path


def _fetch(url: str, part: Path) -> None:
    have = part.stat().st_size if part.exists() else 0
    request = urllib.request.Request(url, headers={"Range": f"bytes={have}-"} if have else {})
    try:
        response = urllib.request.urlopen(request, timeout=60)
    except urllib.error.HTTPError as error:
        if error.code == 416 and error.headers.get("Content-Range") == f"bytes */{have}":
            return
        if error.code == 416:
            part.unlink()
        raise
    with response:
        if response.headers.get_content_type() == "text/html":
            raise OSError("the server sent a web page in place of the file")
        have = have if response.status == 206 else 0
        total = None if response.length is None else have + response.length
        bar: Any = progress(None, f"Downloading {part.stem}", "B", initial=have, total=total, unit_scale=True)
        with part.open("ab" if have else "wb") as file, bar:
            for chunk in iter(lambda: response.read1(1 << 20), b""):
                file.write(chunk)
                bar.update(len(chunk))
    if total is not None and part.stat().st_size != total:
        raise OSError(f"the connection closed at {part.stat().st_size:,} of {total:,} bytes")


def unpack(archive: Path, folder: Path) -> None:
    """Unpack a tar or zip archive as `folder/<archive's stem>`, unless that is there."""
    target = folder / archive.stem
    staging = folder / f".{archive.stem}.unpacking"
    try:
        with locked(folder / ".lock", f"another run to finish downloading to {folder}"):
            if target.exists() and any(target.iterdir()):
                return
            _extract(archive, staging)
            has_own_folder = os.listdir(staging) == [archive.stem]
            unpacked = staging / archive.stem if has_own_folder else staging
            unpacked.replace(target)
            shutil.rmtree(staging, ignore_errors=True)
    except (OSError, EOFError, tarfile.TarError, zipfile.BadZipFile) as error:
        raise VidcapError(f"{archive}: cannot unpack: {str(error).splitlines()[0]}") from error


def _extract(archive: Path, folder: Path) -> None:
    def wanted(name: str, size: int) -> bool:
        path = PurePosixPath(name)
        is_inside = not path.is_absolute() and ".." not in path.parts
        require(is_inside, f"{archive}: refused; '{name}' lies outside its folder")
        file = folder / name
        return not file.is_file() or file.stat().st_size != size  # an interrupted attempt may have unpacked it

    label = f"Unpacking {archive.name}"
    if archive.suffix == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            files = [m for m in zipped.infolist() if wanted(m.filename, m.file_size)]
            zipped.extractall(folder, progress(files, label, "file"))
    else:
        with tarfile.open(archive) as tar:
            members = [m for m in tar if wanted(m.name, m.size)]
            tar.extractall(folder, progress(members, label, "file"), filter="data")
