# The agent alone. Install ./crds first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - agent
  - teams
