# There is no published image: build one from the Dockerfile, and push it where the cluster can pull it.
image: holdfast:local
imagePullPolicy: IfNotPresent
# Names of Secrets.
imagePullSecrets: []

# The pods: 1, or 3 to 128. Change it with `helm upgrade`, never with `kubectl scale`.
# `config.shards` and `config.replicas` set the shards of a new cluster, and the copies of each.
replicas: 3
# How long a scale-down may take to move the shards off the pods that go. Give Helm a longer --timeout.
scaleDownSeconds: 840

# Each pod's volume. Kubernetes lets neither be changed afterwards.
storage:
  size: 20Gi
  # Empty for the cluster's default class.
  class: ""

# Each pod's request and limit, in Mi or Gi. Half of it becomes the node's --memory.
memory: 512Mi
# Requests and limits for all but memory.
resources:
  requests:
    cpu: 250m

# Further flags of `holdfast serve`, such as `log-format: json`.
config: {}

# Classic RocketMQ clients fetch routes every 30 s. So a stopping pod serves them for longer than that,
drainSeconds: 35
# and an upgrade waits as long after a pod is back before it stops the next.
minReadySeconds: 30

# `required` or `preferred`.
spread:
  # No two pods on one machine.
  hosts: required
  # As many pods in one zone as in another, give or take one. If required, machines must have a zone label.
  zones: preferred
# The pod's label that names its zone. A shard's copies are kept in different zones.
zoneLabel: topology.kubernetes.io/zone

# Names of your own Secrets. For each that is empty, the chart makes one at the first install, and keeps it.
# Tools that only render the chart, such as Argo CD, cannot keep one, and need your own.
secrets:
  # With the entries of `clusterKeys`: 32 random characters or more.
  clusterKey: ""
  # With `password`, the secret of the user `admin`, without a line end.
  admin: ""
  # With `username` and `password`, for the ServiceMonitor.
  monitor: ""
# The entries of the cluster key's Secret. The first is used, and all are trusted.
clusterKeys: [key]

tls:
  # The name of a Secret with `tls.crt`, `tls.key` and the authority. Without it, certificates are self-signed.
  secret: ""
  # Refuse clients that do not use TLS.
  required: false
  # By these two the chart's own clients verify the certificate: the Secret's entry with the authority,
  authority: ca.crt
  # and a name in the certificate. Empty for the Service's full name.
  serverName: ""

# A Service for each pod, for clients outside Kubernetes.
external:
  # `NodePort` or `LoadBalancer`. Empty for none.
  type: ""
  # HOST:PORT at which those clients reach pod 0, pod 1 and so on. PORT becomes the Service's node port, or its load
  # balancer's port. A change restarts the pods, so list those of later pods in advance.
  addresses: []
  # In their values, {id} and {host} stand for the pod's.
  annotations: {}
  loadBalancerSourceRanges: []

# For the Prometheus operator.
monitoring:
  serviceMonitor: false
  rules: false
  # The labels by which your Prometheus selects the two.
  labels: {}

clusterDomain: cluster.local
nodeSelector: {}
tolerations: []
priorityClassName: ""
podAnnotations: {}
podLabels: {}
# Holdfast runs as any user that can write to its volume.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault
