"""Compiles the repository's proto/ into the descriptors that the package loads."""

from pathlib import Path
from typing import Any

from grpc_tools import protoc
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

HERE = Path(__file__).resolve().parent
DESCRIPTORS = HERE / "src/tidemill/api.binpb"


def compile_api() -> None:
    proto = HERE.parent.parent / "proto"
    service = "tidemill/v1/service.proto"
    if not (proto / service).exists():
        raise RuntimeError(f"{proto / service} is missing: build in a checkout of the whole repository")
    files = [service, "tidemill/v1/fleet.proto", "tidemill/v1/incident.proto"]
    if protoc.main(["protoc", f"-I{proto}", "--include_imports", f"--descriptor_set_out={DESCRIPTORS}", *files]):
        raise RuntimeError(f"protoc cannot compile {proto / service}")


class CompileApi(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if not (HERE / "PKG-INFO").exists():  # a source distribution has them already
            compile_api()
