apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: ballast-system
resources:
  - rbac.yaml
  - service.yaml
  - deployment.yaml
