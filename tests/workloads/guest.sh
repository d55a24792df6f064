#!/bin/busybox sh
# The first process of the virtual machines of tests/end_to_end/kernels.rs. It records jobs with known
# causes in several ways, and leaves /out on the disk as a tar file. The kernel's command line sets
# CAPABILITIES.

# Starts a job in a cgroup of its own, on the next GPU.
start() {
    gpu=$(wc -l < /tmp/jobs) group=/sys/fs/cgroup/$mode-$1
    mkdir "$group"
    [ "$1" = throttled ] && echo '10000 100000' > "$group/cpu.max"
    GPU=$gpu sh -c 'echo $$ > "$0/cgroup.procs" && exec native-job guest "$1"' "$group" "$1" > /tmp/ready &
    echo "$1 $gpu $!" >> /tmp/jobs
    read -r _ < /tmp/ready
}

# Starts more jobs, notes the seconds in which all are to be judged, and ends them.
batch() {
    for job; do start "$job"; done
    sleep 3
    # Under emulation, the agent's uploads would truly keep this job from its core.
    [ "$1" = cpu ] && echo 1000 > "$group/cpu.weight"
    from=$(date +%s)
    sleep 5
    to=$(date +%s)
    while read -r job gpu pid; do
        echo "$mode $job $gpu $from $to" >> /out/windows
        kill "$pid"
    done < /tmp/jobs
    : > /tmp/jobs
}

# Starts the daemon after the words given, and waits until it records.
start_agent() {
    echo "$mode at $(cat /proc/uptime)"
    "$@" whyidle-agent --out "/out/$mode" --nvml-lib /driver/libnvidia-ml.so.1 --listen 127.0.0.1:7004 \
        2> "/out/$mode.log" &
    agent=$!
    until wget -q -O - http://127.0.0.1:7004/healthz 2> /dev/null; do
        kill -0 $agent || { cat "/out/$mode.log" >&2; return 1; }
        sleep 1
    done
}

stop_agent() {
    kill $agent
    wait $agent
    cat "/out/$mode.log" >&2
}

if [ $# -gt 0 ]; then
    batch "$@"
    exit
fi

/bin/busybox --install -s /bin
export PATH=/bin CUDA=/driver/libcuda.so.1 DATASET=/disk/dataset mode
export UPSTREAM=127.0.0.1:7001 DECOY=127.0.0.1:7002 SERVER=127.0.0.1:7003
export WHYIDLE_MARKS_SOCKET=off
mkdir -p /proc /sys /dev /run /disk
mkdir -m 1777 /tmp /out
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t cgroup2 cgroup2 /sys/fs/cgroup
echo +cpu > /sys/fs/cgroup/cgroup.subtree_control
ip link set lo up
uname -r > /out/release
mke2fs /dev/nvme0n1 > /dev/null && mount -t ext4 /dev/nvme0n1 /disk
head -c 4096 /dev/urandom > $DATASET && sync
mkfifo /tmp/ready
: > /tmp/jobs
native-job guest world /driver > /tmp/ready &
read -r _ < /tmp/ready

mode=record
echo "$mode at $(cat /proc/uptime)"
whyidle record --quiet --cuda-probes --out /out/$mode --nvml-lib /driver/libnvidia-ml.so.1 -- \
    /init network storage sleep chain

# In both, the first jobs are running, and mostly blocked, before the daemon is.
mode=daemon
for job in hung server chain; do start $job; done
start_agent
batch network storage sleep
batch throttled
batch cpu
stop_agent

# Busybox has a lesser setpriv of its own.
as_nobody="/bin/setpriv --reuid=65534 --regid=65534 --clear-groups --bounding-set=-all,$CAPABILITIES
           --inh-caps=$CAPABILITIES --ambient-caps=$CAPABILITIES"

# Debian's default, 3, keeps perf events from all but CAP_SYS_ADMIN.
mode=paranoid
start_agent $as_nobody > /out/paranoid.txt
stop_agent
echo 2 > /proc/sys/kernel/perf_event_paranoid

mode=least
for job in hung server chain; do start $job; done
start_agent $as_nobody
batch storage throttled
stop_agent

echo "done at $(cat /proc/uptime)"
umount -l /disk
sync
tar -cf /dev/nvme0n1 -C /out . && sync
poweroff -f
