"""Access to the bytes of plain files, compressed files and the members of archives."""

import bz2
import gzip
import logging
import lzma
import shutil
import tarfile
import tempfile
import weakref
import zipfile
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any

from ..errors import FseiError
from ..limits import MAX_ARCHIVE_MEMBERS, MAX_ARRAY_BYTES
from .filename import DATA_SUFFIX
from .signatures import SIGNATURE_BYTES, identify_container

log = logging.getLogger(__name__)

_COPY_CHUNK_BYTES = 2**20
_MAX_ARCHIVE_DEPTH = 3


def _open_zstd(path: Path) -> Any:
    import zstandard

    return zstandard.ZstdDecompressor().stream_reader(path.open("rb"), read_across_frames=True)


_DECOMPRESSORS: dict[str | None, Any] = {"gzip": gzip.open, "bzip2": bz2.open, "xz": lzma.open, "zstd": _open_zstd}


class ScratchSpace:
    """A temporary directory of at most MAX_ARRAY_BYTES, which is removed with the last reference to this object."""

    def __init__(self) -> None:
        self._root: str | None = None
        self._byte_count = 0
        self._member_count = 0

    def create_directory(self) -> Path:
        if self._root is None:
            self._root = tempfile.mkdtemp(prefix="fsei-")
            weakref.finalize(self, shutil.rmtree, self._root, ignore_errors=True)
        return Path(tempfile.mkdtemp(dir=self._root))

    def count_member(self) -> None:
        """Raise FseiError if the archives have more than MAX_ARCHIVE_MEMBERS members so far."""
        self._member_count += 1
        if self._member_count > MAX_ARCHIVE_MEMBERS:
            raise FseiError(f"it has more than {MAX_ARCHIVE_MEMBERS:,} members; extract it")

    def copy_stream(self, stream: Any, output_path: Path) -> None:
        """Write `stream` to `output_path`. The bytes are counted as they arrive, since a stated size may be false."""
        with output_path.open("wb") as output:
            while chunk := stream.read1(_COPY_CHUNK_BYTES):
                self._byte_count += len(chunk)
                if self._byte_count > MAX_ARRAY_BYTES:
                    raise FseiError(f"its uncompressed size exceeds {MAX_ARRAY_BYTES >> 30} GiB; extract it")
                output.write(chunk)


@dataclass(frozen=True)
class StoredFile:
    """`size` uncompressed bytes at `offset` in the file `path`. `display_path` is the user's name for them."""

    display_path: Path
    path: Path
    offset: int
    size: int
    scratch_space: ScratchSpace | None = None  # This reference keeps a temporary `path` in existence.

    def read_bytes(self, start: int, byte_count: int) -> bytes:
        """Return `byte_count` bytes from `start`, or fewer at the end."""
        if start >= self.size:
            return b""
        with self.path.open("rb") as file:
            file.seek(self.offset + start)
            return file.read(min(byte_count, self.size - start))

    def identify_container(self) -> str | None:
        return identify_container(self.read_bytes(0, SIGNATURE_BYTES))


@dataclass(frozen=True)
class FileStore:
    """Opens the files of the file system or, if `archive` is set, those extracted from it to `directory`."""

    scratch_space: ScratchSpace = field(default_factory=ScratchSpace)
    archive: StoredFile | None = None
    directory: Path = Path()
    depth: int = 0
    mapped_members: dict[Path, StoredFile] = field(default_factory=dict)

    def get_display_path(self, path: Path) -> Path:
        """Return `path` as the user knows it: a member's name follows its archive's path."""
        return self.archive.display_path / path.relative_to(self.directory) if self.archive else path

    def open_file(self, path: Path) -> StoredFile:
        """Return the contents of `path`, decompressed if they are compressed."""
        if path in self.mapped_members:
            return self.mapped_members[path]
        file = StoredFile(self.get_display_path(path), path, 0, path.stat().st_size, self.scratch_space)
        open_stream = _DECOMPRESSORS.get(file.identify_container())
        if open_stream is None or path.suffix.lower() == DATA_SUFFIX:
            return file
        output_path = self.scratch_space.create_directory() / path.stem
        with open_stream(path) as stream:
            try:
                self.scratch_space.copy_stream(stream, output_path)
            except EOFError:
                log.warning("%s is truncated; reading the part that can be decompressed", file.display_path)
        return replace(file, path=output_path, size=output_path.stat().st_size)

    def extract_archive(self, archive: StoredFile) -> "FileStore":
        """Return a store of the members of the tar or zip file `archive`."""
        if self.depth >= _MAX_ARCHIVE_DEPTH:
            raise FseiError(f"its archives are nested more than {_MAX_ARCHIVE_DEPTH} deep; extract it")
        store = FileStore(self.scratch_space, archive, self.scratch_space.create_directory(), self.depth + 1)
        if archive.identify_container() == "zip":
            store._extract_zip(archive)
        else:
            store._extract_tar(archive)
        return store

    def _extract_zip(self, archive: StoredFile) -> None:
        with zipfile.ZipFile(archive.path) as zip_file:
            for member in zip_file.infolist():
                self.scratch_space.count_member()
                if not member.is_dir():
                    with zip_file.open(member) as stream:
                        self.scratch_space.copy_stream(stream, self._create_member_file(member.filename))

    def _extract_tar(self, archive: StoredFile) -> None:
        with tarfile.open(archive.path, "r:") as tar_file:
            for member in tar_file:
                self.scratch_space.count_member()
                if member.isdir():
                    continue
                if not member.isfile():
                    log.warning("%s: skipping %s, which is not a regular file", archive.display_path, member.name)
                    continue
                path = self._create_member_file(member.name)
                if path.suffix.lower() == DATA_SUFFIX and not member.issparse():
                    # The samples are mapped inside the archive, so their size is unlimited. The file stays empty.
                    self.mapped_members[path] = replace(
                        archive, display_path=self.get_display_path(path), offset=member.offset_data, size=member.size
                    )
                else:
                    self.scratch_space.copy_stream(tar_file.extractfile(member), path)

    def _create_member_file(self, member_name: str) -> Path:
        """Create an empty file for a member. It is inside `directory`, even if the name is absolute or has `..`."""
        parts = PurePosixPath(member_name.replace("\\", "/").lstrip("/")).parts
        path = self.directory.joinpath(*(part.replace(":", "_") for part in parts if part != ".."))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        return path
