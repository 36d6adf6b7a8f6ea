# A hub deploys nothing to its own cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ballast
rules:
  - apiGroups: [fleet.cattle.io]
    resources: ["*"]
    verbs: ["*"]
  - apiGroups: [ballast.dev]
    resources: [interventions, interventions/status, notifiers, notifiers/status]
    verbs: [get, list, watch, update, delete]
  # Credentials, files, values and tombstones.
  - apiGroups: [""]
    resources: [secrets, configmaps]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch, create]
  # The right of a cluster to read the files of a bundle that targets it.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update, patch]
  # To tell a Bundle's removal from the hub being dismantled.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get]
