"""A user's text file, however it was saved."""

import io

from bs4 import UnicodeDammit


def decoded(content: bytes) -> io.TextIOWrapper:
    """By its byte-order mark, or else as UTF-8, or as Windows saves it; with any line ends."""
    text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    return io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8")  # StringIO takes 4 bytes a letter
