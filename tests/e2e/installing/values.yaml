# Every value of the chart that a platform team would set.
image: own:1
imagePullPolicy: Never
imagePullSecrets: [{name: registry}]
extraEnv:
  - {name: HTTP_PROXY, valueFrom: {secretKeyRef: {name: proxy, key: url}}}
  - {name: TOKEN, value: only-for-the-agent}
extraVolumes: [{name: more, emptyDir: {}}]
extraVolumeMounts: [{name: more, mountPath: /more}]
commonLabels: {team: platform}
podLabels: {tier: agent, app.kubernetes.io/name: ignored}
serviceAccount: {annotations: {example.com/role: agent}}
podSecurityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
nodeSelector: {pool: system}
tolerations: [{key: system, operator: Exists}]
affinity:
  podAntiAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {tier: agent}}}
topologySpreadConstraints: [{maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: ScheduleAnyway}]
priorityClassName: system-cluster-critical
proxy: {httpProxy: "http://127.0.0.1:3128", httpsProxy: "http://127.0.0.1:3128", noProxy: [.corp.test]}
caBundle: {configMap: authorities, key: bundle.pem}
podDisruptionBudget: {enabled: true}
networkPolicy:
  enabled: true
  metricsFrom: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
  uiFrom: [{podSelector: {matchLabels: {app: edge}}}]
  egress: [{ports: [{port: 443}, {port: 6443}]}]
metrics:
  serviceMonitor: {enabled: true, labels: {release: prometheus}, interval: 30s}
  prometheusRule: {enabled: true}
ui:
  enabled: true
  url: https://ballast.test
  oidc: {issuer: "https://id.test", clientID: ballast}
  extraEnv: [{name: BALLAST_LOG, value: debug}]
  extraVolumes: [{name: own, emptyDir: {}}]
  extraVolumeMounts: [{name: own, mountPath: /own}]
  podLabels: {tier: view}
  podAnnotations: {example.com/note: view}
  serviceAccount: {annotations: {example.com/role: view}}
  nodeSelector: {pool: web}
