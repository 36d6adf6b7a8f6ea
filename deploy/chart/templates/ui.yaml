{{- if (.Values.ui).enabled }}
{{- $ui := .Values.ui -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ballast-ui
  namespace: {{ .Release.Namespace }}
---
# It reads and acts as whoever has signed in. For itself it only learns which namespaces have a source.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ballast-ui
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
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: ballast-ui
subjects:
  - kind: ServiceAccount
    name: ballast-ui
    namespace: {{ .Release.Namespace }}
---
apiVersion: v1
kind: Service
metadata:
  name: ballast-ui
  namespace: {{ .Release.Namespace }}
  labels:
    app.kubernetes.io/name: ballast-ui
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
  namespace: {{ .Release.Namespace }}
  labels:
    app.kubernetes.io/name: ballast-ui
spec:
  # Logins are kept in its memory.
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: ballast-ui
  template:
    metadata:
      labels:
        app.kubernetes.io/name: ballast-ui
    spec:
      serviceAccountName: ballast-ui
      {{- range $key, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" }}
      {{- if $value }}
      {{ $key }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: ui
          image: {{ .Values.image | default (print "ballast:" .Chart.AppVersion) | quote }}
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
          env:
            {{- range .Values.extraEnv }}
            {{- if hasSuffix "_PROXY" (upper .name) }}
            - {{ toJson . }}
            {{- end }}
            {{- end }}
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
{{- end }}
