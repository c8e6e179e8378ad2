"""Opening a text file that may be compressed, in its declared or detected encoding."""

import gzip
import io
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from rlhf_data.errors import InputError
from rlhf_data.sources.formats.options import ReadOptions, wrap_library_errors

ENCODING_SAMPLE_BYTES = 1 << 20


@contextmanager
def open_text(
    path: Path, options: ReadOptions, detect_encoding: Callable[[bytes], str]
) -> Iterator[IO[str]]:
    """Open a text file, and raise `InputError` if it cannot be decoded.

    Args:
        path: Decompressed if its name ends in `.gz`.
        options: Its `columns.encoding`, if set, is used without detection.
        detect_encoding: Returns an encoding from the file's first bytes.
    """
    open_binary: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with open_binary(path, "rb") as binary:
            if not (encoding := options.columns.encoding):
                encoding = detect_encoding(binary.read(ENCODING_SAMPLE_BYTES))
                binary.seek(0)
                if not encoding.lower().startswith("utf"):
                    options.ledger.add_note(f"decoded as {encoding}: if wrong, give --encoding")
            with wrap_library_errors("--encoding"):
                file = io.TextIOWrapper(binary, encoding)
            yield file
    except UnicodeError as error:
        raise InputError(f"the text is not {encoding} ({error}): give its --encoding") from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"not a readable gzip file: {error}") from None


def detect_sheet_encoding(sample: bytes) -> str:
    """Return the encoding that chardet detects in `sample`, the first bytes of a sheet."""
    import chardet

    if sample.startswith(b"PK\x03\x04"):
        raise InputError("it is not text: its name should end in .xlsx or .zip")
    encoding = chardet.detect(
        sample,
        max_bytes=ENCODING_SAMPLE_BYTES,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        no_match_encoding=None,
    )["encoding"]
    if encoding is None:
        raise InputError("not a table of text in a known encoding: give its --encoding")
    return "utf-8" if encoding == "ascii" else encoding  # Only the sample is known to be ASCII.
