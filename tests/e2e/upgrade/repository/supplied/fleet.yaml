defaultNamespace: supplied
helm:
  values: {image: "supplied:1"}
  valuesFrom:
    - secretKeyRef: {name: supplied-values, namespace: default}
