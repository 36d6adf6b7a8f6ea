{{- $metrics := .Values.metrics | default dict }}
{{- if or ($metrics.service).enabled ($metrics.serviceMonitor).enabled }}
---
apiVersion: v1
kind: Service
metadata:
  name: ballast-metrics
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "ballast.labels" (list $ "ballast" (dict "app.kubernetes.io/component" "metrics")) }}
spec:
  selector:
    app.kubernetes.io/name: ballast
  ports:
    - name: metrics
      port: 8080
      targetPort: http
{{- end }}
{{- if ($metrics.serviceMonitor).enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: ballast
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "ballast.labels" (list $ "ballast" $metrics.serviceMonitor.labels) }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: ballast
      app.kubernetes.io/component: metrics
  endpoints:
    - port: metrics
      path: /metrics
      {{- range $key, $value := pick $metrics.serviceMonitor "interval" "scrapeTimeout" "relabelings" "metricRelabelings" }}
      {{- if $value }}
      {{ $key }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
{{- end }}
{{- if ($metrics.prometheusRule).enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: ballast
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "ballast.labels" (list $ "ballast" $metrics.prometheusRule.labels) }}
spec:
  {{- .Files.Get "alerts.yaml" | nindent 2 }}
{{- end }}
