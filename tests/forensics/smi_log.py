"""Makes up an nvidia-smi log from a fixed seed, for sizes.py and `cargo xtask bench import`.

Usage: python3 tests/forensics/smi_log.py FILE SECONDS
"""

import random
import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

START = 1772409600  # A Monday's midnight.
HEADER = "timestamp, index, name, utilization.gpu [%], memory.used [MiB], power.draw [W]\n"


def loads(seed: int) -> Iterator[int]:
    """Noisy utilization, in spells of work and rest."""
    dice = random.Random(seed)
    while True:
        level = dice.choice([0, 0, 30, 60, 90])
        for _ in range(dice.randrange(5, 100)):
            yield level and level + dice.randrange(-10, 11)


def write_log(path: Path, seconds: int, step: int, seed: int = 0) -> Path:
    """Of eight GPUs."""
    gpus = [loads(seed * 8 + index) for index in range(8)]
    with path.open("w") as log:
        log.write(HEADER)
        for second in range(START, START + seconds, step):
            stamp = f"{datetime.fromtimestamp(second, UTC):%Y/%m/%d %H:%M:%S}.000"
            for index, busy in enumerate(map(next, gpus)):
                readings = f"{busy} %, {busy * 700} MiB, {60 + busy * 3}.25 W"
                log.write(f"{stamp}, {index}, NVIDIA A100-SXM4-80GB, {readings}\n")
    return path


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    write_log(Path(sys.argv[1]), int(sys.argv[2]), step=1)
