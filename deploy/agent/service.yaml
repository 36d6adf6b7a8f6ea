apiVersion: v1
kind: Service
metadata:
  name: ballast-webhook
spec:
  ipFamilyPolicy: PreferDualStack
  selector:
    app.kubernetes.io/name: ballast
  ports:
    - name: http
      port: 80
      targetPort: webhook
