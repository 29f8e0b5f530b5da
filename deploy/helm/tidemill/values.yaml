# See docs/how-to/kubernetes.md.

# Required: the text of a tidemill.toml, as from `--set-file config=tidemill.toml`. The chart sets `grpc`, `http` and
# `data_dir` under [server]. A path of the form /secrets/NAME/KEY mounts the Secret NAME.
config: ""

# Whether running pods apply a changed `config` or Secret themselves, where they can. Without it, any change to `config`
# replaces them.
reload: true

# With [cluster], how many workers to run. 0 takes `workers` from the configuration.
workers: 0

image:
  # Required: where you pushed the image of docker/Dockerfile.
  repository: ""
  # By default the chart's appVersion, followed by -cuda if gpu.enabled.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One card for each worker.
gpu:
  enabled: false
  resource: nvidia.com/gpu
  runtimeClassName: ""

# Add limits.memory, and the service plans to stay within it. Without one it plans with most of the node's memory.
resources:
  requests: {cpu: "1", memory: 1Gi}

persistence:
  # Without it, one instance loses its models with its pod. A cluster keeps them in NATS.
  enabled: true
  size: 10Gi
  # By default the cluster's default class.
  storageClassName: ""

# "[::]" for pods with IPv6 addresses.
listenAddress: 0.0.0.0

service:
  type: ClusterIP
  grpcPort: 50051
  httpPort: 9464
  annotations: {}

# How long loading the checkpoints may take.
startupSeconds: 600
# How long answering what was taken and writing the checkpoints may take.
terminationGracePeriodSeconds: 300

# Only for two or more workers.
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# With [cluster], the job that runs `tidemill nats-setup`.
natsSetup:
  enabled: true

# These two need the Prometheus Operator. Give them the labels that your Prometheus selects.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 15s
  # {name: SECRET, key: KEY} of a token with the role `read`, if the service has tokens.
  tokenSecret: {}
  # With `https = true`, such as {serverName: NAME, ca: {secret: {name: SECRET, key: ca.crt}}}.
  tlsConfig: {}
prometheusRule:
  enabled: false
  labels: {}

# A ConfigMap for Grafana's sidecar.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}
  annotations: {}

# The rest go into the pods as they stand.
env: []
podLabels: {}
podAnnotations: {}
serviceAccountName: ""
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
# By default workers are spread over nodes where that is possible.
topologySpreadConstraints: []
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
