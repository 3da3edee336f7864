"""The device that a member's tasks ask for."""

from dataclasses import replace

from pipeline.models.device import Resources
from pipeline.models.registry import find_model
from pipeline.training.member import Member


def resources_for(member: Member, resources: Resources) -> Resources:
    """LightGBM's trees have no weights to put on a GPU, so they leave that to the networks."""
    if find_model(member.model).has_weights:
        return resources
    return replace(resources, device="cpu")
