"""The settings groups as ROS parameters."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, fields
from difflib import get_close_matches
from typing import Any, TypeVar

from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult

from dspdh_ros.errors import DspdhError
from dspdh_ros.settings import Group, allowed

G = TypeVar("G", bound=Group)


def declare(node: Any, groups: Sequence[type[Group]], changeable: Callable[[], bool]) -> None:
    """Declare every setting as a parameter, and refuse unknown or invalid values, at start-up and later.

    `changeable` tells whether the node accepts changes at the moment.
    """
    owners = {entry.name: group for group in groups for entry in fields(group)}
    for group in groups:
        for entry in fields(group):
            # Dynamic typing lets `margin: 1` and `rectified: true` through to the group's own check.
            description = ParameterDescriptor(
                description=entry.metadata["help"], additional_constraints=allowed(entry), dynamic_typing=True
            )
            node.declare_parameter(
                entry.name, list(entry.default) if entry.default == () else entry.default, description
            )
        read(node, group)  # This raises for an invalid value.
    for name in node._parameter_overrides:
        if not node.has_parameter(name) and not name.startswith("qos_overrides"):
            choices = get_close_matches(name, owners, 1) or owners
            raise DspdhError(f"unknown parameter {name!r}: did you mean {' or '.join(choices)}?")

    def check(parameters: list[Any]) -> Any:
        try:
            for parameter in (parameter for parameter in parameters if parameter.name in owners):
                group = owners[parameter.name]
                group(**{**asdict(read(node, group)), parameter.name: parameter.value})
                if not changeable():
                    raise DspdhError(
                        f"{parameter.name} is read at start-up: restart the node, or deactivate it and clean it "
                        "up first"
                    )
        except DspdhError as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    node.add_on_set_parameters_callback(check)


def read(node: Any, group: type[G]) -> G:
    """Read the current values of a group's parameters."""
    return group(**{entry.name: node.get_parameter(entry.name).value for entry in fields(group)})
