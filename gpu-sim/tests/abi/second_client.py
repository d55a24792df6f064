"""Checks a busy GPU 0 and an unused GPU 1 through nvidia-ml-py, and prints GPU 0's samples.

Usage: second_client.py BUSY_UUID IDLE_UUID HOLDER_PID
"""

import sys
import time

import pynvml as nvml

MIB = 1 << 20


def error_code(function, *arguments):
    try:
        function(*arguments)
    except nvml.NVMLError as error:
        return error.value
    return nvml.NVML_SUCCESS


def check_identity(device, index, uuid):
    assert nvml.nvmlDeviceGetUUID(device) == uuid
    assert nvml.nvmlDeviceGetIndex(nvml.nvmlDeviceGetHandleByUUID(uuid)) == index
    assert nvml.nvmlDeviceGetMinorNumber(device) == index
    assert nvml.nvmlDeviceGetName(device) == "Simulated H100"
    assert nvml.nvmlDeviceGetMigMode(device) == [nvml.NVML_DEVICE_MIG_DISABLE] * 2
    pci = nvml.nvmlDeviceGetPciInfo(device)
    assert (pci.busId, pci.bus) == (f"00000000:1{index}:00.0", 0x10 + index)


def check_holders(busy, idle, pid):
    (holder,) = nvml.nvmlDeviceGetComputeRunningProcesses(busy)
    assert (holder.pid, holder.usedGpuMemory, holder.gpuInstanceId) == (pid, 416 * MIB, 0xFFFFFFFF)
    assert nvml.nvmlDeviceGetComputeRunningProcesses(idle) == []
    assert nvml.nvmlDeviceGetGraphicsRunningProcesses(busy) == []
    assert nvml.nvmlDeviceGetMPSComputeRunningProcesses(busy) == []

    old = nvml.nvmlDeviceGetMemoryInfo(busy)
    new = nvml.nvmlDeviceGetMemoryInfo(busy, version=nvml.nvmlMemory_v2)
    assert new.used == holder.usedGpuMemory
    assert new.reserved + new.used + new.free == new.total == 81920 * MIB
    assert (old.total, old.free, old.used) == (new.total, new.free, new.reserved + new.used)


def check_process_use(busy, idle, pid, last_seen):
    (use,) = nvml.nvmlDeviceGetProcessUtilization(busy, last_seen)
    assert (use.pid, use.smUtil, use.memUtil) == (pid, 100, 40)
    assert use.timeStamp > last_seen
    assert error_code(nvml.nvmlDeviceGetProcessUtilization, idle, 0) == nvml.NVML_ERROR_NOT_FOUND


def sensors(device):
    _, power_samples = nvml.nvmlDeviceGetSamples(device, nvml.NVML_TOTAL_POWER_SAMPLES, 0)
    assert len(power_samples) == 120
    assert power_samples[-1].sampleValue.uiVal == nvml.nvmlDeviceGetPowerUsage(device)
    assert nvml.nvmlDeviceGetEnforcedPowerLimit(device) == 400_000
    return (
        nvml.nvmlDeviceGetUtilizationRates(device).gpu,
        nvml.nvmlDeviceGetPowerUsage(device),
        nvml.nvmlDeviceGetTemperature(device, nvml.NVML_TEMPERATURE_GPU),
        nvml.nvmlDeviceGetClockInfo(device, nvml.NVML_CLOCK_SM),
        nvml.nvmlDeviceGetCurrentClocksEventReasons(device),
    )


def check_energy(device, watts):
    earliest_start = time.monotonic()
    first = nvml.nvmlDeviceGetTotalEnergyConsumption(device)
    time.sleep(0.1)
    joules = (nvml.nvmlDeviceGetTotalEnergyConsumption(device) - first) / 1000
    assert 0.095 <= joules / watts <= time.monotonic() - earliest_start + 0.005, joules


def main():
    busy_uuid, idle_uuid, pid = sys.argv[1], sys.argv[2], int(sys.argv[3])
    nvml.nvmlInit()
    assert nvml.nvmlSystemGetNVMLVersion().endswith(nvml.nvmlSystemGetDriverVersion())
    busy, idle = map(nvml.nvmlDeviceGetHandleByIndex, range(nvml.nvmlDeviceGetCount()))
    check_identity(busy, 0, busy_uuid)
    check_identity(idle, 1, idle_uuid)
    check_holders(busy, idle, pid)
    assert sensors(busy) == (100, 350_000, 67, 1410, 0)
    assert sensors(idle) == (0, 60_000, 32, 210, nvml.nvmlClocksEventReasonGpuIdle)
    check_energy(busy, watts=350)
    check_energy(idle, watts=60)

    value_type, samples = nvml.nvmlDeviceGetSamples(busy, nvml.NVML_GPU_UTILIZATION_SAMPLES, 0)
    assert value_type == nvml.NVML_VALUE_TYPE_UNSIGNED_INT
    check_process_use(busy, idle, pid, last_seen=samples[-2].timeStamp)
    for sample in samples:
        print(sample.timeStamp, sample.sampleValue.uiVal)
    nvml.nvmlShutdown()


if __name__ == "__main__":
    main()
