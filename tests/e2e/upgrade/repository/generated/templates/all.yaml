{{- /* Each render makes another password, and so another pod template. */ -}}
{{- $password := randAlphaNum 16 }}
apiVersion: v1
kind: Secret
metadata: {name: login}
stringData:
  password: {{ $password | quote }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: app}
spec:
  selector: {matchLabels: {app: app}}
  template:
    metadata:
      labels: {app: app}
      annotations: {checksum: {{ sha256sum $password | quote }}}
    spec:
      containers:
        - name: main
          image: {{ .Values.image | quote }}
          envFrom: [{secretRef: {name: login}}]
