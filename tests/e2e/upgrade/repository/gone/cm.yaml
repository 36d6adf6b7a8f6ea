apiVersion: v1
kind: ConfigMap
metadata: {name: gone}
data: {value: "1"}
