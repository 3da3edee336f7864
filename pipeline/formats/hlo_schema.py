"""The fields we read of XLA's and TpuGraphs' protobufs, declared without protoc or TensorFlow."""

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from pipeline.support.errors import InputError

STAND_IN = "tpurank.constant"  # a custom call that takes the place of a constant with no data
# Each field is "number name [type]". The type defaults to int64, and * marks a repeated field.
_MESSAGES = {
    "TuningData": "1 modules *ModuleTuningData",
    "ModuleTuningData": """1 module HloModuleProto, 2 fingerprint uint64, 3 runs *ConfigProfile,
        4 config_index_to_node *uint64""",
    "ConfigProfile": """1 op_config OpConfig, 2 module_config ModuleConfig, 3 error bool,
        4 profile ExecutionProfile, 5 is_default bool""",
    "ExecutionProfile": "4 compute_time_ns",
    "OpConfig": "1 tile_size_config TileSizeConfig",
    "TileSizeConfig": "1 kernel_bounds *, 2 output_bounds *, 3 input_bounds *",
    "ModuleConfig": "1 layout_config LayoutConfig",
    "LayoutConfig": "1 nodes *NodeLayout",
    "NodeLayout": "1 tensors *TensorLayout",
    "TensorLayout": "1 dims *int32",
    "HloProto": "1 hlo_module HloModuleProto",
    "HloModuleProto": "1 name string, 3 computations *Computation, 6 entry_computation_id",
    "Computation": "1 name string, 2 instructions *Instruction, 5 id, 6 root_id",
    "Instruction": """1 name string, 2 opcode string, 3 shape Shape, 8 literal bytes,
        9 parameter_number, 13 tuple_index, 28 custom_call_target string, 40 sharding Sharding,
        43 backend_config bytes, 63 comparison_direction string,
        14 dimensions *, 15 window Window, 16 convolution Convolution, 17 slices *Slice,
        20 dynamic_slice_sizes *, 21 padding Filler, 30 dot Dot, 33 gather Indexing, 35 id,
        36 operand_ids *, 38 called_computation_ids *, 48 scatter Indexing,
        50 feature_group_count, 58 batch_group_count, 60 is_stable bool""",
    "Shape": "2 element_type int32, 3 dimensions *, 4 tuple_shapes *Shape, 5 layout Layout",
    "Literal": "4 s32 *int32, 5 s64 *, 6 u32 *uint32, 7 u64 *uint64, 8 f32 *float, 9 f64 *double",
    "Sharding": "3 tile_assignment_dimensions *, 5 tuple_shardings *Sharding",
    "Layout": "1 minor_to_major *",
    "Window": "1 dimensions *WindowDimension",
    "WindowDimension": """1 size, 2 stride, 3 padding_low, 4 padding_high, 5 window_dilation,
        6 base_dilation, 7 window_reversal bool""",
    "Convolution": """3 kernel_input, 4 kernel_output, 6 kernel_spatial *, 7 input_batch,
        8 input_feature, 9 output_batch, 10 output_feature, 11 input_spatial *""",
    "Dot": "1 lhs_contracting *, 2 rhs_contracting *, 3 lhs_batch *, 4 rhs_batch *",
    "Indexing": "1 window_axes *, 2 collapsed_axes *, 3 index_map *, 4 index_vector_axis",
    "Slice": "1 start, 2 limit, 3 stride",
    "Filler": "1 dimensions *PaddingDimension",
    "PaddingDimension": "1 low, 2 high",
}


def message_class(name: str, *, outline: bool = False) -> Any:
    """An `outline` leaves instructions and runs as bytes, so they can be counted cheaply."""
    return message_factory.GetMessageClass(_pool(outline).FindMessageTypeByName(name))


def entry_of(module: Any) -> Any:
    named = (each for each in module.computations if each.id == module.entry_computation_id)
    return next(named, module.computations[-1])


def dynamic_dimension(where: str) -> InputError:
    return InputError(
        f"{where} has a dynamic dimension, and the cost of a layout depends on its size. Export "
        "the program with fixed shapes, such as the batch size that you will run."
    )


@cache
def _pool(outline: bool) -> Any:
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="tpugraphs.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for declaration in fields.split(","):
            number, field_name, declared = [*declaration.split(), ""][:3]
            added = message.field.add(name=field_name, number=int(number))
            added.label = field.LABEL_REPEATED if "*" in declared else field.LABEL_OPTIONAL
            type_name = declared.lstrip("*") or "int64"
            if outline and type_name in ("Instruction", "ConfigProfile"):
                added.type = field.TYPE_BYTES
            elif type_name in _MESSAGES:
                added.type, added.type_name = field.TYPE_MESSAGE, f".{type_name}"
            else:
                added.type = getattr(field, f"TYPE_{type_name.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool
