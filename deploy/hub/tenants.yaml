# A GitRepo's downstreamResources are read as its serviceAccount.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ballast-tenants
  namespace: ballast-system
rules:
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [get, impersonate]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ballast-tenants
  namespace: ballast-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: ballast-tenants
subjects:
  - kind: ServiceAccount
    name: ballast
    namespace: ballast-system
