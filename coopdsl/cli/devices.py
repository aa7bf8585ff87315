"""`coopc devices`"""

import json
import sys
from collections.abc import Mapping
lazy from typing import Any

lazy from rich.table import Column, Table
lazy from rich.text import Text

from coopdsl.cli import common
from coopdsl.compiler.outputs import write_outputs
from coopdsl.diagnostics import RunError, escape_unprintable
from coopdsl.ir.enums import MemoryScope
from coopdsl.runtime.backend import DeviceDescription
from coopdsl.runtime.device_selection import select_device_index
from coopdsl.runtime.launch import list_backend_devices
from coopdsl.support.atomic_write import STANDARD_OUTPUT
from coopdsl.target.profile import Profile, find_profile, list_profile_names

_API_NAMES = {"vulkan": "Vulkan", "opencl": "OpenCL"}


def main(arguments: list[str]) -> int:
    parser = common.create_parser("coopc devices", "List this machine's devices, or write a profile of one.")
    add = parser.add_argument
    add("--on", choices=_API_NAMES, help="only this API (default: both; with --json, vulkan)")
    add("--gpu", metavar="INDEX|NAME", help="only this device")
    add("--json", action="store_true", help="write one device's profile, for `--device FILE.json`")
    add("-o", dest="output", metavar="FILE", help="the profile's output file (default: standard output)")
    add("--profiles", action="store_true", help="show the built-in profiles instead")
    args = parser.parse_args(arguments)
    if args.output and not args.json:
        parser.error("-o requires --json")
    if args.profiles and (args.json or args.on or args.gpu):
        parser.error("--profiles takes no other option")
    if args.profiles:
        _print_table([(name, find_profile(name)) for name in list_profile_names()], "Profile")
    elif args.json:
        _, device = _select_devices(args.on or "vulkan", args.gpu, select_one=True)[0]
        write_outputs({args.output or STANDARD_OUTPUT: _format_profile_json(device.build_profile_data()).encode()})
    else:
        return _print_devices([args.on] if args.on else ["vulkan"] if args.gpu else list(_API_NAMES), args.gpu)
    return 0


def _select_devices(api: str, selector: str | None, select_one: bool) -> list[tuple[int, DeviceDescription]]:
    devices = list(enumerate(list_backend_devices(api)))
    return (
        [devices[select_device_index(_API_NAMES[api], [device.name for _, device in devices], selector)]]
        if select_one
        else devices
    )


def _print_devices(apis: list[str], selector: str | None) -> int:
    rows = []
    for api in apis:
        try:
            for index, device in _select_devices(api, selector, select_one=selector is not None):
                rows.append((f"{api} {index}: {device.name}\n{device.kind}\n{device.driver}", device.profile))
        except RunError as error:
            if len(apis) == 1:
                raise
            diagnostic = error.diagnostics[0]
            print(escape_unprintable(f"{diagnostic.message}; {diagnostic.help}"), file=sys.stderr)
    if rows:
        _print_table(rows, "Device")
    print(f"Built-in profiles (`coopc devices --profiles`): {', '.join(list_profile_names())}")
    return 0


def _print_table(rows: list[tuple[str, Profile]], heading: str) -> None:
    headings = (heading, "Limits", "Matrices (MxNxK)", "Features")
    table = Table(*(Column(text, overflow="fold") for text in headings), show_lines=True)
    for title, profile in rows:
        limits = [
            f"subgroups of {', '.join(map(str, profile.subgroup_sizes))}",
            f"{profile.max_invocations} invocations",
            f"{profile.shared_bytes / 1024:g} KiB shared",
        ]
        features = [*sorted(profile.extensions), *sorted(profile.features)]
        cells = (title.split("\n"), limits, _format_fragments(profile), features)
        table.add_row(*(Text("\n".join(map(escape_unprintable, lines)) or "none") for lines in cells))
    common.print_renderable(table, sys.stdout, width=200)


def _format_fragments(profile: Profile) -> list[str]:
    """Return one line per combination of component types, listing its shapes."""
    lines: dict[str, dict[str, None]] = {}
    for fragment in profile.fragments:
        inputs = fragment.a.name if fragment.a is fragment.b else f"{fragment.a} x {fragment.b}"
        output = fragment.c.name if fragment.c is fragment.result else f"{fragment.c} > {fragment.result}"
        is_workgroup = fragment.scope is MemoryScope.WORKGROUP
        kind = f"{inputs} > {output}{', saturating' * fragment.saturating}{', workgroup' * is_workgroup}"
        lines.setdefault(kind, {})[f"{'multiples of ' * fragment.flexible}{fragment.m}x{fragment.n}x{fragment.k}"] = (
            None
        )
    return [f"{kind}: {', '.join(shapes)}" for kind, shapes in lines.items()]


def _format_profile_json(profile: Mapping[str, Any]) -> str:
    """Return JSON with one line per key and per fragment, for editing by hand."""

    def format_value(value: Any) -> str:
        if isinstance(value, list) and value and isinstance(value[0], dict):
            return "[\n" + ",\n".join(f"    {json.dumps(entry)}" for entry in value) + "\n  ]"
        return json.dumps(value)

    return "{\n" + ",\n".join(f"  {json.dumps(key)}: {format_value(value)}" for key, value in profile.items()) + "\n}\n"
