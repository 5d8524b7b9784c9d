"""Holds includes to the floors of docs/architecture.md."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
ROWS = re.findall(
    r"^\| (\d) \| (.*?) \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE
)
FLOORS = {name: int(floor) for floor, cell in ROWS for name in re.findall(r"`src/(\w+)`", cell)}
# The folder whose floor each public header is on.
PUBLIC = {
    "core": "activation dtype error layout machine operation support tensor",
    "platform": "cuda threads",
    "schedule": "schedule",
    "verify": "verify",
    "algorithms": "algorithms",
    "formats": "formats",
    "kernels": "weights",
    "runtime": "transport",
    "ops": "addr collective_options group kernels launch layer_options linear matmul plan "
    "reorder shapes sharding",
    "tools": "msccl trace",
    "cli": "plait",
}
HOMES = {f"plait/{name}.h": folder for folder, names in PUBLIC.items() for name in names.split()}


def folder_of(name):
    return HOMES[name] if name.startswith("plait/") else name.split("/")[0]


def test_a_folder_includes_only_from_lower_floors():
    upward = []
    for top in (ROOT / "src", ROOT / "include"):
        for path in (
            path for path in top.rglob("*") if path.suffix in (".h", ".cc", ".cu", ".cuh")
        ):
            own = folder_of(path.relative_to(top).as_posix())
            for name in re.findall(r'^#include "(.*)"', path.read_text(), re.MULTILINE):
                other = folder_of(name)
                if other != own and FLOORS[other] >= FLOORS[own]:
                    upward.append(f"{path.relative_to(ROOT)} includes {name}")
    assert not upward
