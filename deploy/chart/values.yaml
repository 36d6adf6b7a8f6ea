# standalone, hub or downstream. A downstream agent needs the Secret that `ballast cluster add` prints.
role: standalone
# No image is published: build deploy/Dockerfile. Empty is ballast:<appVersion>.
image: ""
imagePullSecrets: []
# One leads, and the others stand by.
replicas: 1
# More flags for `ballast run`, such as --cluster-label=env=prod.
extraArgs: []
# More variables, such as HTTPS_PROXY, as a container takes them.
extraEnv: []
resources:
  requests:
    cpu: 50m
    memory: 128Mi
  limits:
    cpu: "2"
    # Shared with the children: fetches, and two runs of helm or kustomize.
    memory: 3Gi
podAnnotations:
  prometheus.io/scrape: "true"
  prometheus.io/port: "8080"
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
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
  resources:
    requests:
      cpu: 20m
      memory: 64Mi
    limits:
      cpu: "1"
      memory: 1Gi
