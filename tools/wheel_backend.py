"""The build backend that pyproject.toml names."""

import os
import pathlib
import subprocess


def build_wheel(
    wheel_directory: str,
    config_settings: object = None,
    metadata_directory: object = None,
) -> str:
    # pip's isolation would keep the toolchain's own Python from its packages.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("PYTHON")}
    script = './dev wheel "$0" && eval "$(./dev env)" && bazel shutdown'
    subprocess.run(["bash", "-c", script, wheel_directory], env=environment, check=True)
    return max(
        pathlib.Path(wheel_directory).glob("muster_dist-*.whl"), key=os.path.getmtime
    ).name
