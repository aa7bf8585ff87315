"""Reads a text file as a `Source`."""

from coopdsl.diagnostics import create_error, create_file_span
from coopdsl.diagnostics.source import Source
from coopdsl.support import limits


def decode_source(name: str, content: bytes) -> Source:
    """Invalid UTF-8 bytes become U+FFFD, which is accepted in a comment and an error anywhere else."""
    if len(content) > limits.MAX_FILE_BYTES and b"\0" not in content:
        raise create_error(
            "limit", f"the file is larger than {limits.MAX_FILE_BYTES >> 20} MiB", create_file_span(name)
        )
    if b"\0" in content:
        message = "the file is not UTF-8 text: it contains NUL bytes, as UTF-16 and binary files do"
        raise create_error("unreadable-file", message, create_file_span(name), help="save it as UTF-8")
    return Source(name, content.decode("utf-8", "replace"))


def read_source(path: str) -> Source:
    try:
        with open(path, "rb") as file:
            return decode_source(path, file.read(limits.MAX_FILE_BYTES + 1))
    except OSError as error:
        raise create_error("cannot-open", f"cannot read the file: {error.strerror}", create_file_span(path)) from None
