# Values that leave no default in place.
image: registry.example.com/holdfast:1
imagePullPolicy: Always
imagePullSecrets: [registry]
replicas: 5
scaleDownSeconds: 7200
zoneLabel: example.com/rack
storage: { size: 1Ti, class: fast }
memory: 2Gi
resources: { limits: { cpu: 4 } }
config: { max-held-pulls: 1000000, auto_create_topics: false, allowed-hosts: [a.example.com, b.example.com] }
drainSeconds: 0
minReadySeconds: 0
spread: { hosts: preferred, zones: required }
secrets: { clusterKey: keys, admin: root, monitor: scraper }
clusterKeys: [new, old]
tls: { secret: certificate, required: true, authority: tls.crt, serverName: mq.example.com }
external:
  type: LoadBalancer
  addresses: [a.example.com:9876, b.example.com:9876, c.example.com:9876, d.example.com:9876, e.example.com:9876]
  annotations: { example.com/name: "{id} at {host}" }
  loadBalancerSourceRanges: [192.0.2.0/24]
monitoring: { serviceMonitor: true, rules: true, labels: { release: prometheus } }
clusterDomain: k8s.example.com
nodeSelector: { disk: fast }
tolerations: [{ operator: Exists }]
priorityClassName: high
podAnnotations: { example.com/note: "1" }
podLabels: { team: shop }
podSecurityContext: { runAsUser: 4000, fsGroup: null }
