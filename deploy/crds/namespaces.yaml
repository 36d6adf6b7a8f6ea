# Holds the inventories, which must outlive the agent for a reinstall to know what it deployed.
apiVersion: v1
kind: Namespace
metadata:
  name: ballast-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# Holds the GitRepos that deploy to this cluster.
apiVersion: v1
kind: Namespace
metadata:
  name: fleet-local
