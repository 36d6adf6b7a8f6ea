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
