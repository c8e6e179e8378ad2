"""Packages that a peer needs beyond this project's environment, installed on first use."""

import os
import subprocess
import sys
from pathlib import Path

OVERLAYS = {
    "trl-ppo": "trl==1.12.*",
    "liger": "liger-kernel==0.8.*",
    "gguf": "gguf",
    "opencv": "opencv-python-headless",
}
"""Packages that are installed without their dependencies, and put first on PYTHONPATH."""
IMITATION_REQUIREMENTS = "imitation==1.0.1 seals sb3-contrib==2.2.1 mujoco<3.2 imageio"
IMITATION_PYTHON = "python3.11"  # Its pygame and MuJoCo have no builds for later versions.


def prepare_peer(peer: str | None, root: Path) -> tuple[Path, dict[str, str]]:
    """Install `peer` under `root` if necessary, and return its interpreter and variables."""
    if peer is None:
        return Path(sys.executable), {}
    directory = root / peer
    marker = directory / "installed"
    if peer in OVERLAYS:
        python, packages = (
            Path(sys.executable),
            ["--no-deps", "--target", directory, OVERLAYS[peer]],
        )
        search_path = filter(None, [str(directory), os.environ.get("PYTHONPATH")])
        variables = {"PYTHONPATH": os.pathsep.join(search_path)}
    else:
        python, packages, variables = directory / "bin/python", IMITATION_REQUIREMENTS.split(), {}
        if not marker.exists():
            subprocess.run([IMITATION_PYTHON, "-m", "venv", "--clear", directory], check=True)
    if not marker.exists():
        subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
        marker.touch()
    return python, variables
