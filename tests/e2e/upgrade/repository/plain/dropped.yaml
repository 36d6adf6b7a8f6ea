apiVersion: v1
kind: ConfigMap
metadata: {name: dropped}
data: {value: "1"}
