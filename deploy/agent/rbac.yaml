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
---
# Commands read the agent's Lease to tell whether it is alive, whoever runs them.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ballast-lease-reader
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [ballast]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ballast-lease-reader
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: ballast-lease-reader
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:authenticated
