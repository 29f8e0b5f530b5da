"""The messages of tidemill.v1, made from the descriptors that the build compiled.

Generated code would tie the package to recent versions of protobuf, which TensorFlow and others pin. The pool is
private, so a program may also load code that it generated from the same files.
"""

import math
from importlib import resources
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Message: TypeAlias = Any

_files = descriptor_pb2.FileDescriptorSet.FromString((resources.files("tidemill") / "api.binpb").read_bytes()).file
_pool = descriptor_pool.DescriptorPool()
for _file in _files:
    _pool.AddSerializedFile(_file.SerializeToString())

# By their paths. They are not the pool's, which in older versions of protobuf do not say whether they stream.
METHODS = {
    f"/{file.package}.{service.name}/{method.name}": method
    for file in _files
    for service in file.service
    for method in service.method
}

# Older versions of protobuf crash on a nested message whose class has been collected, so all are kept.
_classes = message_factory.GetMessageClassesForFiles([file.name for file in _files], _pool)


def message_class(name: str) -> Any:
    return _classes[f"tidemill.v1.{name.rpartition('.')[2]}"]


def enum_words(name: str) -> dict[int, Any]:
    """Each value as the service's JSON spells it: OUTCOME_LATE is "late"."""
    values = _pool.FindEnumTypeByName(f"tidemill.v1.{name}").values
    prefix = values[0].name.removesuffix("UNSPECIFIED")
    return {value.number: value.name.removeprefix(prefix).lower() for value in values}


def finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def as_dict(message: Message) -> dict[str, Any]:
    """What the commands print with --json."""

    def plain(field: Any, value: Any) -> Any:
        if field.message_type:
            return as_dict(value)
        if field.enum_type:
            return enum_words(field.enum_type.name).get(value, "unspecified")
        return finite(value) if isinstance(value, float) else value

    out: dict[str, Any] = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.message_type and field.message_type.GetOptions().map_entry:
            out[field.name] = {
                key: plain(field.message_type.fields_by_name["value"], value[key]) for key in sorted(value)
            }
        elif hasattr(value, "extend"):  # no way to ask the field whether it repeats works in every version
            out[field.name] = [plain(field, each) for each in value]
        elif field.has_presence and not message.HasField(field.name):
            out[field.name] = None
        else:
            out[field.name] = plain(field, value)
    return out
