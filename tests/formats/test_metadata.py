import pytest

from pipeline.formats.hlo_schema import message_class
from pipeline.formats.programs.metadata import OriginReader


def serialize(message_type, **fields):
    return message_class(message_type)(**fields).SerializeToString()


INDEX = serialize(
    "StackFrameIndex",
    file_names=["train.py", "model.py"],
    file_locations=[{"file_name_id": 2, "line": 12}, {"file_name_id": 1, "line": 3}],
    stack_frames=[{"file_location_id": 2}, {"file_location_id": 1}],
)


@pytest.mark.parametrize(
    ("metadata", "index", "source"),
    [
        (serialize("Metadata", stack_frame_id=2), INDEX, "model.py:12"),
        (serialize("Metadata", source_file="old.py", source_line=7), b"", "old.py:7"),
        (b"", INDEX, None),
        (serialize("Metadata", stack_frame_id=3), INDEX, None),
        (serialize("Metadata", stack_frame_id=2), INDEX[:-1], None),
    ],
    ids=["a frame", "an older module", "none", "no such frame", "a damaged index"],
)
def test_the_source_line(metadata, index, source):
    module = message_class("HloModuleProto")(stack_frame_index=index)
    node = message_class("Instruction")(metadata=metadata)
    assert OriginReader(module).read(node).source == source
