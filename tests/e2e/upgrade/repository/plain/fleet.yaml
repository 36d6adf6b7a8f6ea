defaultNamespace: default
