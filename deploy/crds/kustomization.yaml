# Installed apart from the agent, so that removing the agent deletes no GitRepo and no workload.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - crds.yaml
  - namespaces.yaml
