# A hub: it pulls from Git and releases to the clusters that have joined. Install ../crds first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../agent
  - ../teams
  - tenants.yaml
patches:
  - path: rights.yaml
  - target: {kind: Deployment, name: ballast}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --role=hub}
