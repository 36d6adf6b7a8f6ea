# docs/installing.md has examples.

# standalone, hub or downstream. A downstream agent needs the Secret that `ballast cluster add` prints.
role: standalone
# Empty is the repository that Chart.yaml names, with the appVersion as its tag.
image: ""
imagePullPolicy: ""
# Such as [{name: registry}].
imagePullSecrets: []
# One leads, and the others stand by.
replicas: 1
# More flags for `ballast run`, such as --cluster-label=env=prod.
extraArgs: []
# More variables, as a container takes them. They win over those of proxy and caBundle.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
resources:
  requests:
    cpu: 50m
    memory: 128Mi
  limits:
    cpu: "2"
    # Shared with the children: fetches, and two runs of helm or kustomize.
    memory: 3Gi

# For every object but the CRDs.
commonLabels: {}
podLabels: {}
podAnnotations:
  prometheus.io/scrape: "true"
  prometheus.io/port: "8080"
serviceAccount:
  annotations: {}
# Replaces user and group 65532. runAsNonRoot and the seccomp profile stay, unless it sets them.
podSecurityContext: {}

nodeSelector: {}
tolerations: []
affinity: {}
# One without a labelSelector gets that of the agent's pods.
topologySpreadConstraints: []
priorityClassName: ""

# For the agent and the web view.
proxy:
  httpProxy: ""
  httpsProxy: ""
  # Hosts and .domains to reach directly, besides loopback, the API server, .svc and .cluster.local.
  noProxy: []
# Certificate authorities in PEM that the agent and the web view trust besides the image's. Name a ConfigMap or a Secret.
caBundle:
  configMap: ""
  secretName: ""
  key: ca.crt

podDisruptionBudget:
  enabled: false
  # At least 1, so that a node can be drained even with one replica.
  maxUnavailable: 1

networkPolicy:
  enabled: false
  # Who may reach each port, as the peers of a NetworkPolicy. Empty is anyone.
  metricsFrom: []
  webhookFrom: []
  uiFrom: []
  # Egress rules, to which DNS is added. They must allow the API server. Empty is anywhere.
  egress: []

metrics:
  # The Service ballast-metrics. A ServiceMonitor brings it too.
  service:
    enabled: false
  # These two need the Prometheus Operator's CRDs.
  serviceMonitor:
    enabled: false
    labels: {}
    interval: ""
    scrapeTimeout: ""
    relabelings: []
    metricRelabelings: []
  prometheusRule:
    enabled: false
    labels: {}

# The web view for a team. docs/web-view.md has an example.
ui:
  enabled: false
  # Where people reach it, such as https://ballast.example.com. Notifications link there.
  url: ""
  oidc:
    issuer: ""
    clientID: ""
    # A Secret with the key client-secret. Empty for a public client.
    secretName: ""
    # A ConfigMap with the key ca.crt, if the provider has a private certificate authority.
    caConfigMap: ""
  # More flags for `ballast ui`, such as --oidc-groups-prefix=oidc:.
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  resources:
    requests:
      cpu: 20m
      memory: 64Mi
    limits:
      cpu: "1"
      memory: 1Gi
  podLabels: {}
  podAnnotations: {}
  serviceAccount:
    annotations: {}
  # If empty, these two are the agent's.
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []
  priorityClassName: ""
