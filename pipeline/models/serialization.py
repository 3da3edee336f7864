"""A network as bytes: safetensors, with its spec in the header.

A tensor NAME is stored as NAME (float32), as NAME:int8 with NAME:scale (one per row), or as
bit-packed NAME:codes with NAME:codebook. With NAME:mask, a bit per element, only the non-zero
elements are. Trees are stored as they come, in the bytes of `_extra_state`.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np
import safetensors.numpy
import torch
from numpy.typing import NDArray

from pipeline.features.settings import FeatureSettings
from pipeline.models.network import Inputs, Network
from pipeline.models.registry import ModelSpec
from pipeline.support.errors import InputError
from pipeline.support.settings import parse

Storage = Literal["float32", "int8", "codebook"]

INT8_LIMIT = 127
_SUFFIXES = {"float32": "", "int8": ":int8", "codebook": ":codes"}
_WORTH_A_MASK = 0.15  # the fraction of zeros from which a mask saves bytes, even for int8


@dataclass(frozen=True)
class StorableNetwork:
    spec: ModelSpec
    network: Network[Any]
    storage: Storage = "float32"  # of the weight matrices; the rest is always float32


def to_bytes(saved: StorableNetwork) -> bytes:
    matrices = {name for name, value in saved.network.named_parameters() if value.ndim == 2}
    arrays: dict[str, NDArray[Any]] = {}
    for name, tensor in saved.network.state_dict().items():
        values = tensor.cpu().numpy()
        parts = _encode(values, saved.storage) if name in matrices else {"": values}
        arrays |= {name + suffix: np.ascontiguousarray(part) for suffix, part in parts.items()}
    description = json.dumps(asdict(saved.spec) | {"storage": saved.storage}, sort_keys=True)
    return safetensors.numpy.save(arrays, {"network": description})


def model_of(content: bytes) -> dict[str, Any]:
    """Return a stored network's model name and settings, without building it."""
    return dict(description_of(content)["model"])


def description_of(content: bytes) -> Any:
    """Return what a stored network's header says: its `model`, `inputs` and `storage`."""
    header_length = int.from_bytes(content[:8], "little")
    header = json.loads(content[8 : 8 + header_length])
    return json.loads(header["__metadata__"]["network"])


def from_bytes(
    content: bytes,
    device: torch.device,
    build: Callable[[ModelSpec], Network[Any]] = ModelSpec.build,
) -> StorableNetwork:
    description = description_of(content)
    features = parse(FeatureSettings, description["inputs"]["features"], "featurize")
    inputs = Inputs(**description["inputs"] | {"features": features})
    spec = ModelSpec(description["model"], inputs)
    with torch.random.fork_rng(devices=[]):  # loading must not disturb the caller's random numbers
        network = build(spec)
    arrays = safetensors.numpy.load(content)
    try:
        shapes = {name: tuple(tensor.shape) for name, tensor in network.state_dict().items()}
        weights = {name: _decode(arrays, name, shape) for name, shape in shapes.items()}
    except (KeyError, ValueError):
        raise InputError(
            f"the stored weights do not fit the network that model {spec.model['name']} "
            "builds now; use the version of that plug-in that they were trained with"
        ) from None
    network.load_state_dict({name: torch.tensor(values) for name, values in weights.items()})
    return StorableNetwork(spec, network.to(device).eval(), description["storage"])


def change_description(content: bytes, model: Mapping[str, Any], **inputs: Any) -> bytes:
    """Return the same weights, with those settings of the model and of its `Inputs` changed."""
    description = description_of(content)
    description["model"] |= model
    description["inputs"] |= inputs
    return with_description(content, description)


def with_description(content: bytes, description: Mapping[str, Any]) -> bytes:
    header = {"network": json.dumps(description, sort_keys=True)}
    return safetensors.numpy.save(safetensors.numpy.load(content), header)


def _encode(values: NDArray[Any], storage: Storage) -> dict[str, NDArray[Any]]:
    """Return the arrays that store a matrix, by the suffixes of their names."""
    arrays = {}
    if storage == "int8":
        scale = np.abs(values).max(axis=1, keepdims=True, initial=0) / np.float32(INT8_LIMIT)
        arrays[":scale"] = scale
        elements = (values / np.where(scale > 0, scale, 1)).round().astype(np.int8)
    elif storage == "codebook":
        arrays[":codebook"], elements = np.unique(values, return_inverse=True)
    else:
        elements = values
    if (values == 0).mean() > _WORTH_A_MASK:
        arrays[":mask"] = np.packbits(values != 0)
        elements = elements[values != 0]
    if storage == "codebook":
        bits = (elements.reshape(-1, 1) >> _bit_positions(arrays[":codebook"])) & 1
        elements = np.packbits(bits)
    arrays[_SUFFIXES[storage]] = elements
    return arrays


def _decode(arrays: Mapping[str, NDArray[Any]], name: str, shape: tuple[int, ...]) -> NDArray[Any]:
    if name == "_extra_state":
        return arrays[name]
    values = np.zeros(shape, np.float32)
    present = np.ones(values.size, bool)
    if f"{name}:mask" in arrays:
        present = np.unpackbits(arrays[f"{name}:mask"], count=values.size).astype(bool)
    if f"{name}:codes" in arrays:
        codebook = arrays[f"{name}:codebook"]
        positions = _bit_positions(codebook)
        bits = np.unpackbits(arrays[f"{name}:codes"], count=int(present.sum()) * len(positions))
        elements = codebook[bits.reshape(-1, len(positions)) @ (1 << positions)]
    elif name in arrays:
        elements = arrays[name]
    else:
        elements = arrays[f"{name}:int8"]
    values.reshape(-1)[present] = elements.ravel()
    values *= arrays.get(f"{name}:scale", 1)
    return values


def _bit_positions(codebook: NDArray[Any]) -> NDArray[Any]:
    """Return 0, 1, ... for as many bits as an index into `codebook` needs."""
    return np.arange(max(len(codebook) - 1, 1).bit_length())
