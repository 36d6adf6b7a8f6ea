# A cluster that has joined a hub. Install ../crds first, and the Secret that `ballast cluster add` printed.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../agent
  - ../teams
patches:
  - path: agent.yaml
  - patch: |
      $patch: delete
      apiVersion: v1
      kind: Service
      metadata: {name: ballast-webhook, namespace: ballast-system}
