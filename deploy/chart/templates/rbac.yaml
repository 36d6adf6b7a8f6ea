{{- /* The agent knows its own objects by the name ballast, so the release's name is no part of theirs. */ -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ballast
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "ballast.labels" (list $ "ballast") }}
  {{- with (.Values.serviceAccount).annotations }}
  annotations: {{ toJson . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ballast
  labels: {{ include "ballast.labels" (list $ "ballast") }}
rules:
{{- if eq .Values.role "hub" }}
  - apiGroups: [fleet.cattle.io]
    resources: ["*"]
    verbs: ["*"]
  - apiGroups: [ballast.dev]
    resources: [interventions, interventions/status, notifiers, notifiers/status]
    verbs: [get, list, watch, update, delete]
  - apiGroups: [""]
    resources: [secrets, configmaps]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch, create]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update, patch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get]
{{- else }}
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: ["*"]
  - nonResourceURLs: ["*"]
    verbs: ["*"]
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ballast
  labels: {{ include "ballast.labels" (list $ "ballast") }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: ballast
subjects:
  - kind: ServiceAccount
    name: ballast
    namespace: {{ quote .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ballast-lease-reader
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "ballast.labels" (list $ "ballast") }}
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
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "ballast.labels" (list $ "ballast") }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: ballast-lease-reader
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:authenticated
{{- if eq .Values.role "hub" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ballast-tenants
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "ballast.labels" (list $ "ballast") }}
rules:
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [get, impersonate]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ballast-tenants
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "ballast.labels" (list $ "ballast") }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: ballast-tenants
subjects:
  - kind: ServiceAccount
    name: ballast
    namespace: {{ quote .Release.Namespace }}
{{- end }}
