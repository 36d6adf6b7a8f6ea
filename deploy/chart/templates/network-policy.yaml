{{- if (.Values.networkPolicy).enabled }}
{{- $policy := .Values.networkPolicy }}
{{- /* For each workload, who may reach each of its ports. */}}
{{- $workloads := dict "ballast" (dict "8080" $policy.metricsFrom) }}
{{- if ne .Values.role "downstream" }}
{{- $_ := set $workloads.ballast "8081" $policy.webhookFrom }}
{{- end }}
{{- if (.Values.ui).enabled }}
{{- $_ := set $workloads "ballast-ui" (dict "8080" $policy.uiFrom) }}
{{- end }}
{{- range $name, $ports := $workloads }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{ include "ballast.labels" (list $ $name) }}
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: {{ $name }}
  policyTypes: [Ingress, Egress]
  ingress:
    {{- range $port, $peers := $ports }}
    - ports: [{protocol: TCP, port: {{ $port }}}]
      {{- with $peers }}
      from: {{ toJson . }}
      {{- end }}
    {{- end }}
  egress:
    {{- if $policy.egress }}
    - ports: [{protocol: UDP, port: 53}, {protocol: TCP, port: 53}]
    {{- range $policy.egress }}
    - {{ toJson . }}
    {{- end }}
    {{- else }}
    {{- /* Allowing everything in so many words also works in a namespace that denies by default. */}}
    - {}
    {{- end }}
{{- end }}
{{- end }}
