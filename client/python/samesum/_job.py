"""A job as Python writes it, which is as a job file does."""

import os
from collections.abc import Mapping
from typing import Any

from google.protobuf import json_format
from numpy.typing import NDArray

from samesum.v1.job_pb2 import Job


class LayersWithWeights(list[Any]):
    """A job's layers, which bring their starting weights to `create_job`. The job is then a plain
    dict, and every copy of it has them."""

    weights: Mapping[str, NDArray[Any]]


def parse_job(job: Mapping[str, Any]) -> Job:
    try:
        return json_format.ParseDict(_spelled(_plain(job), Job.DESCRIPTOR), Job())
    except json_format.ParseError as error:
        raise ValueError(f"the job is not valid: {error}") from None


def _plain(value: Any) -> Any:
    """With lists for tuples, text for paths, and Python's numbers for NumPy's."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value


def _spelled(value: Any, message: Any) -> Any:
    """With the schema's letter case for each choice: an enum's value, or the key of a oneof."""
    if isinstance(value, list):
        return [_spelled(item, message) for item in value]
    if not isinstance(value, dict) or message.GetOptions().map_entry:
        return value
    fields = {name: field for field in message.fields for name in (field.name, field.json_name)}
    # An `optional` field is in a oneof of its own, whose name starts with an underscore.
    choices = {
        field.name.lower(): field.name
        for oneof in message.oneofs
        if not oneof.name.startswith("_")
        for field in oneof.fields
    }
    spelled = {}
    for key, item in value.items():
        name = choices.get(str(key).lower(), key)
        if name in spelled:
            raise ValueError(f"the job is not valid: {key!r} appears twice")
        field = fields.get(name)
        if field and field.message_type:
            item = _spelled(item, field.message_type)
        elif field and field.enum_type and isinstance(item, str):
            names = {one.name.lower(): one.name for one in field.enum_type.values}
            item = names.get(item.lower(), item)
        spelled[name] = item
    return spelled
