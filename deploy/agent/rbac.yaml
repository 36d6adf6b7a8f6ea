apiVersion: v1
kind: ServiceAccount
metadata:
  name: ballast
---
# A bundle may hold any object, RBAC included, so the agent needs every right that a bundle may grant.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ballast
rules:
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: ["*"]
  - nonResourceURLs: ["*"]
    verbs: ["*"]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ballast
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: ballast
subjects:
  - kind: ServiceAccount
    name: ballast
    namespace: ballast-system
