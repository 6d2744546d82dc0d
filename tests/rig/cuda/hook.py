"""The stand-in for nvidia-container-runtime-hook. Its argument is the folder that GpuHost keeps.

Like the real hook, it runs before a container starts, and puts the driver's libraries in its root.
"""

import json
import shutil
import sys
from pathlib import Path

DRIVER = "libcuda.so.570.124.06"


def install_driver(root, folder, facts):
    libraries = root / "usr/lib/x86_64-linux-gnu"
    shutil.copy(folder / "DRIVER.so", libraries / DRIVER)
    shutil.copy(folder / "NVML.so", libraries / "libnvidia-ml.so.1")
    (libraries / "libcuda.so.1").symlink_to(DRIVER)
    if not facts["no_driver_link"]:
        (libraries / "libcuda.so").symlink_to("libcuda.so.1")
    shutil.copy(folder / "RUNTIME.so", libraries / "libstandin-runtime.so")
    (root / "etc/ld.so.preload").write_text("/usr/lib/x86_64-linux-gnu/libstandin-runtime.so\n")
    for packages in root.glob("opt/env/lib/python3.*/site-packages"):
        shutil.copy(Path(__file__).with_name("standin_kernels.py"), packages)
        (packages / "standin_kernels.pth").write_text("import standin_kernels\n")
    (root / "etc/standin-gpu").mkdir()
    for name, value in facts.items():
        (root / "etc/standin-gpu" / name).write_text(str(int(value)))


def main():
    folder = Path(sys.argv[1])
    config = json.loads(Path(json.load(sys.stdin)["bundle"], "config.json").read_text())
    env = dict(entry.split("=", 1) for entry in config["process"]["env"])
    (folder / "last-call").write_text(json.dumps(env))
    facts = json.loads((folder / "facts").read_text())
    if refusal := facts.pop("refusal"):
        sys.exit(refusal)
    if env["NVIDIA_VISIBLE_DEVICES"] != "all":
        facts["cards"] = min(facts["cards"], len(env["NVIDIA_VISIBLE_DEVICES"].split(",")))
    if facts["cards"]:
        install_driver(Path(config["root"]["path"]), folder, facts)


if __name__ == "__main__":
    main()
