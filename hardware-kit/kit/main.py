"""Runs the experiments, then the scenarios under the agent, and packs what they leave."""

import argparse
import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import checks
import world
from checks import AGENT, Refusal
from nvml import Nvml, NvmlError

EXPERIMENTS = ["samples", "stacks", "symbols"]
SCENARIOS = """network storage cpu sleep workers-network workers-cpu idle-server overlapped
    allocating""".split()
MODES = {"plain": "false", "probes": "true"}
# For imports, and for a slow disk.
PATIENCE_SECONDS = 120
CONTENTS = """\
It holds the agent's evidence and logs, each scenario's truth and output, and NVML's readings.
They name this host, its GPUs, driver and kernel, and the kit's own processes, ports and folders.
They hold no environment, and nothing about other processes."""


class Intruder(Exception):
    """A process that the kit did not start took a GPU."""


class Run:
    def __init__(self, flags: argparse.Namespace, nvml: Nvml, environment: dict[str, str]) -> None:
        self.flags, self.nvml, self.environment = flags, nvml, environment
        self.failures: dict[str, str] = {}
        self.sessions: set[int] = set()

    def everything(self, results: Path) -> None:
        for name in filter(self.is_chosen, EXPERIMENTS):
            self.program("experiments.py", name, results / "experiments")
        scenarios = list(filter(self.is_chosen, SCENARIOS))
        if "storage" in scenarios and checks.is_in_memory(results):
            scenarios.remove("storage")
            self.fail("storage", "the folder is in memory; give one on a disk with --out")
        for mode in MODES if scenarios else []:
            try:
                self.under_agent(mode, scenarios, results / mode)
            except (Intruder, NvmlError) as error:
                shutil.rmtree(results / mode)
                self.fail(mode, f"{error}, so this recording was thrown away")

    def is_chosen(self, name: str) -> bool:
        return not self.flags.only or name in self.flags.only

    def under_agent(self, mode: str, scenarios: list[str], folder: Path) -> None:
        folder.mkdir()
        config = folder / "agent.toml"
        config.write_text(f"[trace]\ncuda_probes = {MODES[mode]}\n")
        self.check_holders()
        command = [str(AGENT), "--out", str(folder / "data"), "--config", str(config)]
        command += ["--nvml-lib", self.flags.nvml_lib, "--listen", "off"]
        settings = {key: value for key, value in os.environ.items() if "WHYIDLE" not in key}
        # The kit's results must name no other job of this host.
        settings |= {"WHYIDLE_DOCKER_ENABLED": "false", "WHYIDLE_SLURM_ENABLED": "false"}
        settings |= {"WHYIDLE_KUBERNETES_MODE": "off", "WHYIDLE_MARKS_SOCKET": "off"}
        with open(folder / "agent.log", "wb") as log:
            agent = subprocess.Popen(
                command, env=settings, stdout=log, stderr=log, start_new_session=True
            )
        try:
            for name in scenarios:
                if agent.poll() is None:
                    self.program("scenarios.py", name, folder)
        finally:
            agent.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                agent.wait(PATIENCE_SECONDS)
            agent.kill()
        self.check_holders()
        if agent.wait() != 0:
            self.fail(f"{mode}/agent", last_line(folder / "agent.log"))

    def program(self, script: str, name: str, folder: Path) -> None:
        """The agent takes a holder's process group for its job, so each gets one of its own."""
        label, log_path = f"{folder.name}/{name}", folder / f"{name}.log"
        print(label, file=sys.stderr)
        folder.mkdir(exist_ok=True)
        command = [sys.executable, "-B", str(Path(__file__).with_name(script)), name]
        command.append(str(self.flags.seconds))
        environment = os.environ | self.environment | {"RESULT": str(folder / f"{name}.json")}
        with open(log_path, "wb") as log:
            child = subprocess.Popen(
                command, env=environment, stdout=log, stderr=log, start_new_session=True
            )
        self.sessions.add(child.pid)
        deadline = time.monotonic() + self.flags.seconds + PATIENCE_SECONDS
        try:
            # Left unreaped, so that the id of its group is still its own below.
            while not os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if time.monotonic() > deadline:
                    return self.fail(label, "it did not finish")
                if script == "scenarios.py":
                    self.check_holders()
                time.sleep(0.5)
        finally:
            os.killpg(child.pid, signal.SIGKILL)
            child.wait()
            Path(self.environment["SCRATCH"], "port").unlink(missing_ok=True)
        if child.returncode != 0:
            self.fail(label, last_line(log_path) or f"status {child.returncode}")

    def check_holders(self) -> None:
        for pid in self.nvml.holders():
            with contextlib.suppress(ProcessLookupError):
                if os.getsid(pid) not in self.sessions:
                    raise Intruder("another process took a GPU")

    def fail(self, label: str, why: str) -> None:
        print(f"FAILED {label}: {why}", file=sys.stderr)
        self.failures[label] = why


def last_line(log: Path) -> str:
    return log.read_text(errors="replace").strip().rpartition("\n")[2]


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="sudo ./run PYTHON", description=__doc__)
    add = parser.add_argument
    add("--out", type=Path, default=".", metavar="DIR", help="a folder on a disk, for the archive")
    add("--gpu", type=int, default=0, metavar="N", help="the GPU's number in nvidia-smi")
    add("--seconds", type=int, default=15, metavar="N", help="the scored length of each part")
    add("--only", action="append", choices=EXPERIMENTS + SCENARIOS, help="repeatable")
    add("--nvml-lib", default="libnvidia-ml.so.1", metavar="FILE", help="NVIDIA's library")
    add("--simulated", type=Path, metavar="DIR", help="use the simulated driver that is in DIR")
    flags = parser.parse_args()
    if not 1 <= flags.seconds <= 600:
        parser.error("--seconds must be from 1 to 600")
    if flags.simulated:
        flags.nvml_lib = str(flags.simulated.resolve() / "libnvidia-ml.so.1")
    return flags


def main() -> int:
    flags = parse_flags()
    version = checks.agent_version()
    if not flags.out.is_dir():
        raise Refusal(f"{flags.out} is not a folder; give one with --out")
    nvml = checks.open_nvml(flags.nvml_lib, flags.gpu)
    uuid = nvml.text("nvmlDeviceGetUUID", nvml.devices[flags.gpu])
    environment = {"NVML": flags.nvml_lib, "GPU": str(flags.gpu), "CUDA_VISIBLE_DEVICES": uuid}
    if flags.simulated:
        environment["SIMULATED_CUDA"] = str(flags.simulated.resolve() / "libcuda.so.1")
    host = checks.describe(nvml, flags.gpu, environment) | {"agent": version}

    archive = flags.out / time.strftime("whyidle-hardware-%Y%m%dT%H%M%SZ.tar.gz", time.gmtime())
    with tempfile.TemporaryDirectory(prefix="whyidle-kit-", dir=flags.out.resolve()) as scratch:
        results = Path(scratch, "results")
        results.mkdir()
        run = Run(flags, nvml, environment | world.start(Path(scratch)))
        for stop in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(stop, signal.default_int_handler)
        try:
            run.everything(results)
        except KeyboardInterrupt:
            run.fail("the rest", "interrupted")
        (results / "kit.json").write_text(json.dumps({"host": host, "failures": run.failures}))
        with tarfile.open(archive, "w:gz") as packed:
            packed.add(results, "results")
    if "SUDO_UID" in os.environ:
        os.chown(archive, int(os.environ["SUDO_UID"]), int(os.environ.get("SUDO_GID", -1)))
    print(archive)
    print(f"{CONTENTS}\nNext: cargo xtask hardware-kit --analyze {archive.name}", file=sys.stderr)
    return 1 if run.failures else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (Refusal, OSError) as refusal:
        sys.exit(f"hardware kit: {refusal}")
