"""Where an instruction came from: its line in the user's source, and its scopes in JAX."""

from typing import Any

from google.protobuf.message import DecodeError

from pipeline.formats.hlo_schema import message_class
from pipeline.graph.graph import Origin


class OriginReader:
    """Reads one module's metadata. That is optional, so what is damaged counts as missing."""

    def __init__(self, module: Any) -> None:
        self._index = _parse("StackFrameIndex", module.stack_frame_index)

    def read(self, node: Any) -> Origin:
        metadata = _parse("Metadata", node.metadata)
        return Origin(source=self._find_source(metadata), scopes=metadata.op_name)

    def _find_source(self, metadata: Any) -> str | None:
        """Older modules name the file in each instruction, and newer ones a frame of the index."""
        if metadata.source_file:
            return f"{metadata.source_file}:{metadata.source_line}"
        index = self._index
        if not metadata.stack_frame_id:
            return None
        try:  # the IDs count from 1
            frame = index.stack_frames[metadata.stack_frame_id - 1]
            location = index.file_locations[frame.file_location_id - 1]
            return f"{index.file_names[location.file_name_id - 1]}:{location.line}"
        except IndexError:
            return None


def _parse(message_type: str, content: bytes) -> Any:
    try:
        return message_class(message_type).FromString(content)
    except DecodeError:
        return message_class(message_type)()
