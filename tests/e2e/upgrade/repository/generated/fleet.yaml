defaultNamespace: generated
helm:
  values: {image: "generated:1"}
