apiVersion: v2
name: ballast
description: A GitOps bundle-deployment agent for Kubernetes
version: 0.1.0
appVersion: 0.1.0
