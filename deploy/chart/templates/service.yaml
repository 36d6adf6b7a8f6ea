{{- if ne .Values.role "downstream" }}
apiVersion: v1
kind: Service
metadata:
  name: ballast-webhook
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "ballast.labels" (list $ "ballast") }}
spec:
  ipFamilyPolicy: PreferDualStack
  selector:
    app.kubernetes.io/name: ballast
  ports:
    - name: http
      port: 80
      targetPort: webhook
{{- end }}
