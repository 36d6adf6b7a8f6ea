{{- if (.Values.ui).enabled }}
{{- $ui := .Values.ui -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ballast-ui
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "ballast.labels" (list $ "ballast-ui") }}
  {{- with ($ui.serviceAccount).annotations }}
  annotations: {{ toJson . }}
  {{- end }}
---
# It reads and acts as whoever has signed in. For itself it only learns which namespaces have a source.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ballast-ui
  labels: {{ include "ballast.labels" (list $ "ballast-ui") }}
rules:
  - apiGroups: [""]
    resources: [users, groups]
    verbs: [impersonate]
  - apiGroups: [fleet.cattle.io]
    resources: [gitrepos, helmops]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ballast-ui
  labels: {{ include "ballast.labels" (list $ "ballast-ui") }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: ballast-ui
subjects:
  - kind: ServiceAccount
    name: ballast-ui
    namespace: {{ quote .Release.Namespace }}
---
apiVersion: v1
kind: Service
metadata:
  name: ballast-ui
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "ballast.labels" (list $ "ballast-ui") }}
spec:
  selector:
    app.kubernetes.io/name: ballast-ui
  ports:
    - name: http
      port: 80
      targetPort: http
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ballast-ui
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "ballast.labels" (list $ "ballast-ui") }}
spec:
  # Logins are kept in its memory.
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: ballast-ui
  template:
    metadata:
      labels: {{ include "ballast.labels" (list $ "ballast-ui" $ui.podLabels) }}
      {{- with $ui.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: ballast-ui
      {{- include "ballast.pod" (list $ "ballast-ui" $ui) | trim | nindent 6 }}
      containers:
        - name: ui
          image: {{ include "ballast.image" . }}
          {{- with .Values.imagePullPolicy }}
          imagePullPolicy: {{ . }}
          {{- end }}
          args:
            - ui
            - --listen=:8080
            - --agent-namespace={{ .Release.Namespace }}
            - {{ print "--url=" (required "ui.url must say where people reach the web view" $ui.url) | quote }}
            - {{ print "--oidc-issuer=" (required "the web view needs a login: set ui.oidc.issuer" $ui.oidc.issuer) | quote }}
            - {{ print "--oidc-client-id=" (required "set ui.oidc.clientID" $ui.oidc.clientID) | quote }}
            {{- if $ui.oidc.secretName }}
            - --oidc-client-secret-file=/etc/ballast/oidc/client-secret
            {{- end }}
            {{- if $ui.oidc.caConfigMap }}
            - --oidc-ca-file=/etc/ballast/oidc/ca.crt
            {{- end }}
            {{- range $ui.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- /* Of the agent's variables, which may hold its credentials, only the proxy. */}}
          {{- $variables := list }}
          {{- range .Values.extraEnv }}
          {{- if hasSuffix "_PROXY" (upper .name) }}
          {{- $variables = append $variables . }}
          {{- end }}
          {{- end }}
          env:
            {{- include "ballast.env" (list $ (concat $variables ($ui.extraEnv | default list))) | trim | nindent 12 }}
          ports:
            - name: http
              containerPort: 8080
          readinessProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 3
            timeoutSeconds: 5
          resources: {{ toJson $ui.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: oidc
              mountPath: /etc/ballast/oidc
              readOnly: true
            {{- include "ballast.volumeMounts" (list $ $ui) | trim | nindent 12 }}
      volumes:
        - name: oidc
          projected:
            sources:
              {{- with $ui.oidc.secretName }}
              - secret: {name: {{ quote . }}, items: [{key: client-secret, path: client-secret}]}
              {{- end }}
              {{- with $ui.oidc.caConfigMap }}
              - configMap: {name: {{ quote . }}, items: [{key: ca.crt, path: ca.crt}]}
              {{- end }}
        {{- include "ballast.volumes" (list $ $ui) | trim | nindent 8 }}
{{- end }}
