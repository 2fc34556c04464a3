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

from tqdm import tqdm

from vidcap.core.errors import VidcapError, require
from vidcap.core.files import locked


def writable(folder: Path) -> bool:
    return os.access(next(p for p in (folder, *folder.parents) if p.exists()), os.W_OK)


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
        bar = tqdm(desc=part.stem, initial=have, total=total, unit="B", unit_scale=True, mininterval=1)
        with part.open("ab" if have else "wb") as file, bar:
            while chunk := response.read1(1 << 20):
                bar.update(file.write(chunk))
    if total is not None and part.stat().st_size != total:
        raise OSError(f"the connection closed at {part.stat().st_size:,} of {total:,} bytes")


def unpack(archive: Path, folder: Path) -> None:
    """Unpack a tar or zip archive as `folder/<archive's stem>`, unless that is there."""
    target, staging = folder / archive.stem, folder / f".{archive.stem}.unpacking"
    try:
        with locked(folder / ".lock", f"another run to finish downloading to {folder}"):
            if target.exists() and any(target.iterdir()):
                return
            _extract(archive, staging)
            (staging / archive.stem if os.listdir(staging) == [archive.stem] else staging).replace(target)
            shutil.rmtree(staging, ignore_errors=True)
    except (OSError, EOFError, tarfile.TarError, zipfile.BadZipFile) as error:
        raise VidcapError(f"{archive}: cannot unpack: {str(error).splitlines()[0]}") from error


def _extract(archive: Path, folder: Path) -> None:
    def wanted(name: str, size: int) -> bool:
        path = PurePosixPath(name)
        require(
            not path.is_absolute() and ".." not in path.parts, f"{archive}: refused; '{name}' lies outside its folder"
        )
        return not ((folder / name).is_file() and (folder / name).stat().st_size == size)

    label = f"Unpacking {archive.name}"
    if archive.suffix == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            files = [m for m in zipped.infolist() if wanted(m.filename, m.file_size)]
            zipped.extractall(folder, tqdm(files, label, unit="file", delay=2))
    else:
        with tarfile.open(archive) as tar:
            members = [m for m in tar if wanted(m.name, m.size)]
            tar.extractall(folder, tqdm(members, label, unit="file", delay=2), filter="data")
