"""The fields we read of XLA's and TpuGraphs' protobufs, declared without protoc or TensorFlow."""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from pipeline.support.errors import InputError

STAND_IN = "tpurank.constant"  # a custom call that takes the place of a constant with no data


class _Field(NamedTuple):
    number: int
    name: str
    type: str = "int64"  # a scalar type of protobuf, or a key of `_MESSAGES`
    repeated: bool = False


_MESSAGES = {
    "TuningData": [_Field(1, "modules", "ModuleTuningData", repeated=True)],
    "ModuleTuningData": [
        _Field(1, "module", "HloModuleProto"),
        _Field(2, "fingerprint", "uint64"),
        _Field(3, "runs", "ConfigProfile", repeated=True),
        _Field(4, "config_index_to_node", "uint64", repeated=True),
    ],
    "ConfigProfile": [
        _Field(1, "op_config", "OpConfig"),
        _Field(2, "module_config", "ModuleConfig"),
        _Field(3, "error", "bool"),
        _Field(4, "profile", "ExecutionProfile"),
        _Field(5, "is_default", "bool"),
    ],
    "ExecutionProfile": [_Field(4, "compute_time_ns")],
    "OpConfig": [_Field(1, "tile_size_config", "TileSizeConfig")],
    "TileSizeConfig": [
        _Field(1, "kernel_bounds", repeated=True),
        _Field(2, "output_bounds", repeated=True),
        _Field(3, "input_bounds", repeated=True),
    ],
    "ModuleConfig": [_Field(1, "layout_config", "LayoutConfig")],
    "LayoutConfig": [_Field(1, "nodes", "NodeLayout", repeated=True)],
    "NodeLayout": [_Field(1, "tensors", "TensorLayout", repeated=True)],
    "TensorLayout": [_Field(1, "dims", "int32", repeated=True)],
    "HloProto": [_Field(1, "hlo_module", "HloModuleProto")],
    "HloModuleProto": [
        _Field(1, "name", "string"),
        _Field(3, "computations", "Computation", repeated=True),
        _Field(6, "entry_computation_id"),
        _Field(17, "stack_frame_index", "bytes"),  # a StackFrameIndex
    ],
    "StackFrameIndex": [
        _Field(1, "file_names", "string", repeated=True),
        _Field(3, "file_locations", "FileLocation", repeated=True),
        _Field(4, "stack_frames", "StackFrame", repeated=True),
    ],
    "FileLocation": [_Field(1, "file_name_id"), _Field(3, "line")],
    "StackFrame": [_Field(1, "file_location_id")],
    "Metadata": [
        _Field(2, "op_name", "string"),
        _Field(3, "source_file", "string"),
        _Field(4, "source_line"),
        _Field(15, "stack_frame_id"),
    ],
    "Computation": [
        _Field(1, "name", "string"),
        _Field(2, "instructions", "Instruction", repeated=True),
        _Field(5, "id"),
        _Field(6, "root_id"),
    ],
    "Instruction": [
        _Field(1, "name", "string"),
        _Field(2, "opcode", "string"),
        _Field(3, "shape", "Shape"),
        _Field(7, "metadata", "bytes"),  # a Metadata, which is parsed for few instructions
        _Field(8, "literal", "bytes"),
        _Field(9, "parameter_number"),
        _Field(13, "tuple_index"),
        _Field(14, "dimensions", repeated=True),
        _Field(15, "window", "Window"),
        _Field(16, "convolution", "Convolution"),
        _Field(17, "slices", "Slice", repeated=True),
        _Field(20, "dynamic_slice_sizes", repeated=True),
        _Field(21, "padding", "PaddingConfig"),
        _Field(28, "custom_call_target", "string"),
        _Field(30, "dot", "Dot"),
        _Field(33, "gather", "Indexing"),
        _Field(35, "id"),
        _Field(36, "operand_ids", repeated=True),
        _Field(38, "called_computation_ids", repeated=True),
        _Field(40, "sharding", "Sharding"),
        _Field(43, "backend_config", "bytes"),
        _Field(48, "scatter", "Indexing"),
        _Field(50, "feature_group_count"),
        _Field(58, "batch_group_count"),
        _Field(60, "is_stable", "bool"),
        _Field(63, "comparison_direction", "string"),
    ],
    "Shape": [
        _Field(2, "element_type", "int32"),
        _Field(3, "dimensions", repeated=True),
        _Field(4, "tuple_shapes", "Shape", repeated=True),
        _Field(5, "layout", "Layout"),
    ],
    "Literal": [
        _Field(3, "u8", "bytes"),
        _Field(4, "s32", "int32", repeated=True),
        _Field(5, "s64", repeated=True),
        _Field(6, "u32", "uint32", repeated=True),
        _Field(7, "u64", "uint64", repeated=True),
        _Field(8, "f32", "float", repeated=True),
        _Field(9, "f64", "double", repeated=True),
        _Field(15, "s8", "bytes"),
        _Field(16, "u16", "bytes"),
        _Field(17, "s16", "bytes"),
    ],
    "Sharding": [
        _Field(3, "tile_assignment_dimensions", repeated=True),
        _Field(5, "tuple_shardings", "Sharding", repeated=True),
    ],
    "Layout": [_Field(1, "minor_to_major", repeated=True)],
    "Window": [_Field(1, "dimensions", "WindowDimension", repeated=True)],
    "WindowDimension": [
        _Field(1, "size"),
        _Field(2, "stride"),
        _Field(3, "padding_low"),
        _Field(4, "padding_high"),
        _Field(5, "window_dilation"),
        _Field(6, "base_dilation"),
        _Field(7, "window_reversal", "bool"),
    ],
    "Convolution": [
        _Field(3, "kernel_input"),
        _Field(4, "kernel_output"),
        _Field(6, "kernel_spatial", repeated=True),
        _Field(7, "input_batch"),
        _Field(8, "input_feature"),
        _Field(9, "output_batch"),
        _Field(10, "output_feature"),
        _Field(11, "input_spatial", repeated=True),
    ],
    "Dot": [
        _Field(1, "lhs_contracting", repeated=True),
        _Field(2, "rhs_contracting", repeated=True),
        _Field(3, "lhs_batch", repeated=True),
        _Field(4, "rhs_batch", repeated=True),
    ],
    "Indexing": [
        _Field(1, "window_axes", repeated=True),
        _Field(2, "collapsed_axes", repeated=True),
        _Field(3, "index_map", repeated=True),
        _Field(4, "index_vector_axis"),
    ],
    "Slice": [
        _Field(1, "start"),
        _Field(2, "limit"),
        _Field(3, "stride"),
    ],
    "PaddingConfig": [_Field(1, "dimensions", "PaddingDimension", repeated=True)],
    "PaddingDimension": [
        _Field(1, "low"),
        _Field(2, "high"),
    ],
}
_BYTES_IN_OUTLINE = ("Instruction", "ConfigProfile")


def message_class(name: str, *, outline: bool = False) -> Any:
    """Return the class of one of `_MESSAGES`.

    An `outline` merges a repeated field's values into one, and leaves instructions and runs as
    bytes. So its memory does not grow with their number.
    """
    return message_factory.GetMessageClass(_build_pool(outline).FindMessageTypeByName(name))


def entry_computation(module: Any) -> Any:
    """Return the computation that the module names as its entry, or else its last one."""
    for computation in module.computations:
        if computation.id == module.entry_computation_id:
            return computation
    return module.computations[-1]


def all_instructions(module: Any) -> Iterator[Any]:
    for computation in module.computations:
        yield from computation.instructions


def dynamic_dimension_error(where: str) -> InputError:
    return InputError(
        f"{where} has a dynamic dimension, and the cost of a layout depends on its size. Export "
        "the program with fixed shapes, such as the batch size that you will run."
    )


@cache
def _build_pool(outline: bool) -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="tpugraphs.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field in fields:
            message.field.append(_describe_field(field, outline))
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


def _describe_field(field: _Field, outline: bool) -> descriptor_pb2.FieldDescriptorProto:
    descriptor = descriptor_pb2.FieldDescriptorProto(name=field.name, number=field.number)
    is_repeated = field.repeated and not outline
    descriptor.label = descriptor.LABEL_REPEATED if is_repeated else descriptor.LABEL_OPTIONAL
    if outline and field.type in _BYTES_IN_OUTLINE:
        descriptor.type = descriptor.TYPE_BYTES
    elif field.type in _MESSAGES:
        descriptor.type = descriptor.TYPE_MESSAGE
        descriptor.type_name = f".{field.type}"
    else:
        descriptor.type = getattr(descriptor, f"TYPE_{field.type.upper()}")
    return descriptor
