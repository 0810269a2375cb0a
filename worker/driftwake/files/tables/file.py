"""A table's file: its format, and its bytes without gzip."""

import re
from pathlib import Path
from typing import BinaryIO

from driftwake.errors import UsageError
from driftwake.files.signatures import AVRO_MAGIC, LFS_POINTER, MODEL_MAGIC, PICKLE, is_gzipped, kind_of, open_unpacked
from driftwake.files.tables.config import TableConfig
from driftwake.files.tables.view import NOT_UTF8, file_literal

JSON_OPENING = re.compile(rb'[\s\[]*\{\s*["}]')
_HEAD_BYTES = 256 << 10
_SIGNATURES = {b"PAR1\x15": "parquet", AVRO_MAGIC: "avro"}
_EXTENSIONS = {".tsv": "tsv", ".tab": "tsv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl", ".arff": "arff"}
_ESSENTIAL_TEXT = {"tsv": b"\t", "jsonl": b"{", "arff": b"@"}
"""A file that lacks this is CSV under a wrong name."""
_PACKED = re.compile(rb"\xfd7zXZ|\x28\xb5\x2f\xfd|BZh|PK\x03\x04|\xd0\xcf\x11\xe0|\x1f\x8b|.{257}ustar", re.DOTALL)
_CONTROL_CHARACTER = re.compile(rb"[\0-\x08\x0e-\x1a]")


class TableFile:
    """A file with its format and its first bytes. A reader may write a converted copy to `spool`."""

    def __init__(self, path: Path, config: TableConfig, spool: Path) -> None:
        self.path, self.config, self.spool = path, config, spool
        if path.exists() and not path.is_file():
            raise UsageError(f"cannot read {path}: it is a folder or a pipe, and a table must be a file")
        self.gzipped = is_gzipped(path)
        with self.open() as file:
            self.head = file.read(_HEAD_BYTES).removeprefix(b"\xef\xbb\xbf")
        if not self.head.strip():
            raise UsageError(f"{path} is empty")
        self._refuse_other_kinds()
        self.format = self._format()
        if self.format not in _SIGNATURES.values() and config.encoding != "utf-16":
            self._require_text()

    def open(self) -> BinaryIO:
        """The decompressed bytes."""
        return open_unpacked(self.path)

    def text_source(self) -> str:
        """The arguments with which DuckDB reads the file's text."""
        return f"{file_literal(self.path)}, compression='{'gzip' if self.gzipped else 'none'}'"

    def _refuse_other_kinds(self) -> None:
        if self.head.startswith(MODEL_MAGIC[:-1]):
            unpack = " Unpack it with gunzip first" if self.gzipped else " It is no table"
            raise UsageError(f"{self.path} is a {'gzipped ' * self.gzipped}model file, for --warm-start.{unpack}")
        if (kind := kind_of(self.head)) == PICKLE:
            raise UsageError(
                f"{self.path} is {kind}, which is never loaded, since that can run code. Save a data frame as Parquet"
                " or CSV. A model for --warm-start is one that `driftwake export` or `replay --export` wrote"
            )
        if kind == LFS_POINTER:
            raise UsageError(f"{self.path} is {kind}, and not the file itself. Fetch that with `git lfs pull`")

    def _format(self) -> str:
        """That of a signature, else of the setting, else of the extension unless the text belies it."""
        for signature, kind in _SIGNATURES.items():
            if self.head.startswith(signature):
                return kind
        if self.config.table_format:
            return self.config.table_format
        if JSON_OPENING.match(self.head):
            return "jsonl"
        named = _EXTENSIONS.get(Path(self.path.name.lower().removesuffix(".gz")).suffix)
        return named if named and _ESSENTIAL_TEXT[named] in self.head else "csv"

    def _require_text(self) -> None:
        if self.head.startswith((b"\xff\xfe", b"\xfe\xff")):
            raise UsageError(f"cannot read {self.path}: {NOT_UTF8}")
        # The first line, but all 16 bytes of a compressor's header, in which a size may happen to be a line feed.
        if not _CONTROL_CHARACTER.search(self.head[:16] + self.head.splitlines()[0]):
            return
        if _PACKED.match(self.head):
            raise UsageError(
                f"{self.path} is binary: compressed (xz, zstd, bzip2), an archive (zip, tar) or a spreadsheet."
                " Only gzip is unpacked here, so unpack it first, or save the table in it as CSV"
            )
        raise UsageError(
            f"{self.path} is binary, of no format that is read here. If it holds a topic's values in plain Avro, only"
            " outcomes can be read so, as a warm start: dump each value and a line feed, with no key, header or"
            " timestamp. Copy inputs with `driftwake record`. If it is compressed, unpack it first"
        )
