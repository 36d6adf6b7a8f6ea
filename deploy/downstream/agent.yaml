apiVersion: apps/v1
kind: Deployment
metadata:
  name: ballast
  namespace: ballast-system
spec:
  template:
    spec:
      containers:
        - name: ballast
          args: [run, --role=downstream, --hub-kubeconfig=/etc/ballast/hub/kubeconfig, --listen=:8080]
          ports:
            - containerPort: 8081
              $patch: delete
          volumeMounts:
            - name: hub
              mountPath: /etc/ballast/hub
              readOnly: true
      volumes:
        - name: hub
          secret:
            secretName: hub-kubeconfig
