"""Measures imports of Prometheus's answers at two sizes, and the size of a fleet's report.

Usage: python3 tests/forensics/sizes.py target/release/whyidle

All input is made up, from a fixed seed. It needs 1 GB in TMPDIR, and Linux.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from smi_log import START, loads, write_log

DAY = 86400


def write_answers(path: Path, gpus: int) -> Path:
    """A week of two series for each GPU, at 30 s."""
    with path.open("w") as answers:
        for gpu in range(gpus):
            labels = {"Hostname": f"n{gpu // 8}", "gpu": str(gpu % 8), "UUID": f"GPU-{gpu}"}
            samples = list(zip(range(START, START + 7 * DAY, 30), loads(gpu), strict=False))
            result = [
                {
                    "metric": {"__name__": f"DCGM_FI_DEV_{name}", **labels},
                    "values": [[second, str(base + busy)] for second, busy in samples],
                }
                for name, base in [("GPU_UTIL", 0), ("POWER_USAGE", 60)]
            ]
            data = {"resultType": "matrix", "result": result}
            json.dump({"status": "success", "data": data}, answers)
    return path


def measure(title: str, *command: str | Path) -> tuple[float, float]:
    """Its seconds and peak MB."""
    began = time.monotonic()
    with tempfile.TemporaryFile("w+") as said:
        child = subprocess.Popen(command, stdout=said, stderr=said)
        _, status, usage = os.wait4(child.pid, 0)
        if status:
            said.seek(0)
            sys.exit(f"{title} failed:\n{said.read()}")
    seconds, peak_mb = time.monotonic() - began, usage.ru_maxrss * 1024 / 1e6
    print(f"{title}: {seconds:.1f} s, {peak_mb:.0f} MB", flush=True)
    return seconds, peak_mb


def compare(whyidle: str, files: list[Path]) -> None:
    """Imports a file, and one that is ten times its size."""
    small, large = (
        measure(
            f"import of {file.name}, {file.stat().st_size / 1e6:.0f} MB",
            *(whyidle, "import", "--out", file.with_suffix(""), file),
        )
        for file in files
    )
    print(f"  {large[0] / small[0]:.1f} times the time, {large[1] / small[1]:.2f} times the memory")
    for file in files:
        file.unlink()
    measure("  report on the larger", whyidle, "report", "--data", files[1].with_suffix(""))


def main(whyidle: str, folder: Path) -> None:
    compare(whyidle, [write_answers(folder / f"{n}-gpus.json", n) for n in (16, 160)])

    logs, fleet, page = folder / "logs", folder / "fleet", folder / "week.html"
    logs.mkdir()
    for host in range(125):
        write_log(logs / f"n{host}.csv", 7 * DAY, 300, seed=host)
    measure("import of a week of 1,000 GPUs, at 5 min", whyidle, "import", "--out", fleet, logs)
    measure("  report --html", whyidle, "report", "--data", fleet, "--html", page)
    print(f"  the page: {page.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], Path(scratch))
