# docs/rollout.md is the guide. Only `data` and `image.repository` are required.

# The bucket and prefix: s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or az://CONTAINER/PREFIX.
data: ""
# Clusters that share `data` need different names.
cluster: default

image:
  # Where you pushed the target `whyidle` of deploy/Dockerfile, without the tag.
  repository: ""
  # The same for the target `agent`. By default, `repository` with `-agent` after it.
  agentRepository: ""
  # By default, the chart's appVersion. Both images have this tag.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# For every container, as in {AWS_REGION: eu-west-1}. Keys belong in each part's `bucketSecret`.
env: {}
# For every container, such as a private CA that SSL_CERT_FILE names.
extraVolumes: []
extraVolumeMounts: []
# "[::]" where pods have only IPv6 addresses.
listenAddress: 0.0.0.0

agent:
  enabled: true
  # A Secret whose keys become variables, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
  bucketSecret: ""
  # For workload identity, in place of a Secret.
  serviceAccountAnnotations: {}
  # The agent's settings, nested as in its TOML file (docs/agent.md), as in {upload: {every_seconds: 600}}.
  config: {}

  gpus:
    # How the agent gets NVML and /dev/nvidia*. Neither takes a GPU from the scheduler.
    #   runtime: NVIDIA's container runtime adds them. The pod is not privileged.
    #   host:    they are mounted from the node. Only a privileged pod may open such devices.
    access: runtime
    # For `runtime`. Empty where NVIDIA's runtime is the default one.
    runtimeClassName: nvidia
    # For `host`: the node's folder under which the library is searched for (docs/gpus.md).
    driverRoot: /run/nvidia/driver
    # For `runtime`: lets the agent read MIG slices, for which that runtime demands SYS_ADMIN.
    mig: false
    # Lets the agent read ResourceSlices, for GPUs that are claimed through DRA.
    dra: true

  # A node gets an agent if it fits any one of these, and all of `nodeSelector`. [] is every node.
  gpuNodes:
    - {key: nvidia.com/gpu.present, operator: In, values: ["true"]}
    - {key: feature.node.kubernetes.io/pci-10de.present, operator: In, values: ["true"]}
  nodeSelector: {}
  # A cordoned or tainted node's GPUs cost money too.
  tolerations:
    - operator: Exists
  # By default the chart's own class, which is high but never evicts a job to make room.
  priorityClassName: ""
  # No CPU limit: a throttled agent loses events.
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 1Gi}

  # Beside BPF, PERFMON, SYS_PTRACE and DAC_READ_SEARCH. Add SYS_ADMIN where kernel.perf_event_paranoid is over 2.
  extraCapabilities: []
  # Unconfined where the runtime's profile refuses bpf or perf_event_open despite the capabilities.
  seccompProfile: {type: RuntimeDefault}
  seLinuxOptions: {}

  hostPaths:
    # Evidence waits here for its upload, also while the pod is replaced.
    spool: /var/lib/whyidle-spool
    kubelet: /var/lib/kubelet
    podLogs: /var/log/pods
    # /run/whyidle lets jobs that mount it send marks (docs/marks.md). Empty is off.
    marks: ""

  maxUnavailable: 10%
  # How long a new agent must stay ready before the update goes on.
  minReadySeconds: 15
  # The agent takes at most 75 s to stop.
  terminationGracePeriodSeconds: 90
  podLabels: {}
  podAnnotations: {}

# Nodes on which `label` is "true" have a DaemonSet of their own, and the main one keeps off them.
canary:
  label: whyidle.io/canary
  # Run no agent on other nodes.
  only: false
  # The agent's tag on those nodes. By default, `image.tag`.
  tag: ""

compaction:
  enabled: true
  bucketSecret: ""
  serviceAccountAnnotations: {}
  # Pods of one run, and the host-days that each works on at once. docs/rollout.md sizes them.
  shards: 2
  jobs: 2
  # Also compact what other clusters store in `data`.
  allClusters: false
  # Each is passed as --treat.
  treat: []
  # Schedules are in UTC.
  recent: {schedule: "*/15 * * * *", since: 2d, deadlineSeconds: 7200}
  nightly: {schedule: "37 2 * * *", deadlineSeconds: 72000}
  # The nightly run deletes evidence that is older than this, such as 30d, once its ledger is stored. Empty keeps it.
  retention: ""
  # The nightly run then changes nothing, and logs what it would store and delete.
  retentionDryRun: false
  cache:
    # For each shard.
    size: 10GiB
    # A ReadWriteMany claim. Without one, every run downloads its days again (docs/permissions.md).
    claim: ""
  # By default, 1 CPU and 2 GiB for each of `jobs`, and a limit of twice that memory.
  resources: {}
  # A claim may need an fsGroup.
  podSecurityContext: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}

serve:
  enabled: true
  bucketSecret: ""
  serviceAccountAnnotations: {}
  # Also show what other clusters store in `data`.
  allClusters: false
  # The bearer token for /metrics and the report. Without one, any pod that reaches the Service can read them.
  token: {secret: "", key: token}
  # Each is the text of a CSV file (docs/prices.md), as from --set-file, or a key of your own ConfigMap.
  prices: {csv: "", configMap: "", key: prices.csv}
  teams: {csv: "", configMap: "", key: teams.csv}
  # The labels that name a team, with commas between. By default, `team`.
  teamLabel: ""
  # Further flags of `whyidle serve`.
  extraArgs: []
  service: {type: ClusterIP, annotations: {}}
  resources:
    requests: {cpu: 250m, memory: 1Gi}
    limits: {memory: 4Gi}
  podSecurityContext: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}

monitoring:
  # true, false, or auto for where the Prometheus Operator's kind exists.
  serviceMonitors: auto
  alerts: auto
  # Those by which your Prometheus selects both, as in {release: kube-prometheus-stack}.
  labels: {}
  interval: 30s
  # A ConfigMap for Grafana's sidecar.
  dashboard:
    enabled: true
    # By default, the release's.
    namespace: ""
    labels: {grafana_dashboard: "1"}
    annotations: {}

openshift:
  # A SecurityContextConstraints that allows what the agent's pod asks for, to its ServiceAccount alone.
  scc: false
