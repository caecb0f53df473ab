"""The command `devices`."""

from typing import Any

import pyopencl as cl
from rich.filesize import decimal

from dynamic_fusion.cli.terminal import JsonOption, say, show_json, show_table
from dynamic_fusion.codegen.atoms import atoms_for
from dynamic_fusion.codegen.heuristics.register_tiles import dot_atoms
from dynamic_fusion.fusion.context import GpuWorkloadContext
from dynamic_fusion.fusion.description import DeviceDescription
from dynamic_fusion.fusion.devices import usable_devices
from dynamic_fusion.fusion.dtypes import FLOAT16, FLOAT32, INT8, DType
from dynamic_fusion.fusion.errors import DeviceError


def devices(as_json: JsonOption = False) -> None:
    """List the OpenCL devices that work, and the fast paths that each gets."""
    usable, default = usable_devices(), None
    try:
        default = GpuWorkloadContext().device
    except DeviceError as error:  # A wrong PYOPENCL_CTX is when the list is needed most.
        say(f"warning: {error}", stderr=True)
    listed = [_describe(device, is_default=device == default) for device in usable]
    if as_json:
        show_json(listed)
        return
    for number, device in enumerate(listed):
        say("\n" * bool(number) + device["name"] + " (default)" * device["default"])
        say(
            f"{device['kind']} on {device['platform']}, driver {device['driver']}: "
            f"{device['compute_units']} compute units, {decimal(device['memory_bytes'])}; "
            f"PYOPENCL_CTX={device['pyopencl_ctx']}"
        )
        show_table(["products of", "fast path"], device["fast_paths"].items())


def fast_paths(device: DeviceDescription) -> dict[str, str]:
    """How products of each type are computed by default."""
    return {dtype.name: _fast_path(dtype, device) for dtype in (FLOAT32, FLOAT16, INT8)}


def _fast_path(dtype: DType, device: DeviceDescription) -> str:
    if device.tiles_in_local_memory:
        return atoms_for(dtype, device)[0].summary
    if dtype == INT8 and device.word_atom:
        instruction = "AVX-512 VNNI" if device.word_atom == "vnni" else "AVX2's 16-bit products"
        return f"register tiles on {instruction}, with constant weights that have no offset"
    if device.is_cpu and not device.is_mali:
        return f"register tiles of {device.vector_lanes}-lane vectors, with a packed right-hand side"
    parts = [
        f"register tiles from ACL's tables for {device.target.value}" if device.is_mali else "register tiles"
    ]
    parts += ["arm_matrix_multiply"] * device.has_mmul
    parts += ["integer dot products"] * bool(dtype == INT8 and dot_atoms(device))
    return ", ".join(parts)


def _describe(device: cl.Device, *, is_default: bool) -> dict[str, Any]:
    description, platform = DeviceDescription.of(device), device.platform
    return {
        "name": description.name,
        "default": is_default,
        "pyopencl_ctx": f"{cl.get_platforms().index(platform)}:{platform.get_devices().index(device)}",
        "kind": "CPU" if description.is_cpu else "GPU" if device.type & cl.device_type.GPU else "accelerator",
        "platform": platform.name.strip(),
        "driver": device.driver_version.strip(),
        "compute_units": description.compute_units,
        "memory_bytes": description.memory_bytes,
        "fast_paths": fast_paths(description),
    }
