"""Decoding a user's text file, however it was saved."""

import io

from bs4 import UnicodeDammit


def decode_text(content: bytes) -> io.TextIOWrapper:
    """Decode by the byte-order mark, or else as UTF-8 or Windows-1252. Any line ends will do."""
    text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    return io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8")  # StringIO takes 4 bytes a letter
