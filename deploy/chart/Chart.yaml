apiVersion: v2
name: ballast
description: A GitOps bundle-deployment agent for Kubernetes
version: 0.1.0
appVersion: 0.1.0
annotations:
  # The default image, without its tag. release/build sets it. As a value, `helm upgrade --reuse-values` would keep the old one.
  ballast.dev/image-repository: ballast
