{{- $downstream := eq .Values.role "downstream" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ballast
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "ballast.labels" (list $ "ballast") }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      app.kubernetes.io/name: ballast
  template:
    metadata:
      labels: {{ include "ballast.labels" (list $ "ballast" .Values.podLabels) }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      serviceAccountName: ballast
      terminationGracePeriodSeconds: 15
      {{- include "ballast.pod" (list $ "ballast" .Values) | trim | nindent 6 }}
      containers:
        - name: ballast
          image: {{ include "ballast.image" . }}
          {{- with .Values.imagePullPolicy }}
          imagePullPolicy: {{ . }}
          {{- end }}
          args:
            - run
            {{- if $downstream }}
            - --role=downstream
            - --hub-kubeconfig=/etc/ballast/hub/kubeconfig
            - --listen=:8080
            {{- else }}
            - --listen=:8080
            - --webhook-listen=:8081
            {{- end }}
            {{- if eq .Values.role "hub" }}
            - --role=hub
            {{- end }}
            {{- with (.Values.ui).url }}
            - {{ print "--ui-url=" . | quote }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            {{- include "ballast.env" (list $ .Values.extraEnv) | trim | nindent 12 }}
          ports:
            - name: http
              containerPort: 8080
            {{- if not $downstream }}
            - name: webhook
              containerPort: 8081
            {{- end }}
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 3
            timeoutSeconds: 3
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            {{- if $downstream }}
            - name: hub
              mountPath: /etc/ballast/hub
              readOnly: true
            {{- end }}
            - name: scratch
              mountPath: /tmp
            {{- include "ballast.volumeMounts" (list $ .Values) | trim | nindent 12 }}
      volumes:
        {{- if $downstream }}
        - name: hub
          secret:
            secretName: hub-kubeconfig
        {{- end }}
        - name: scratch
          emptyDir:
            sizeLimit: 4Gi
        {{- include "ballast.volumes" (list $ .Values) | trim | nindent 8 }}
