# The API server accepts each of these.
apiVersion: example.com/v1
kind: Pump
metadata: {name: one, labels: {tier: web}}
spec:
  size: 2
  mode: Careful
  ratio: 0.5
  host: abc
  port: http
  since: 2026-01-31T12:00:00Z
  running: true
  valves: [{name: a, owner: b}]
  limits: {flow: 1}
  open: {note: a}
  bare: {}
  any: [1]
  extra: {known: {name: a}, other: 1}
  child: {apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {a: b}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: one}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  strategy: {rollingUpdate: {maxSurge: 25%}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
        - name: web
          image: web
          args: [serve]
          env: [{name: A, value: b}]
          ports: [{containerPort: 80}]
          readinessProbe: {httpGet: {port: 80, httpHeaders: [{name: A, value: b}]}}
          resources: {limits: {cpu: 0.5, memory: 1Gi}}
          securityContext: {runAsNonRoot: true}
          volumeMounts: [{name: data, mountPath: /data}]
      volumes: [{name: data, configMap: {name: data, items: [{key: a, path: a}]}}]
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: one}
spec:
  schedule: '@daily'
  jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}}}
---
apiVersion: v1
kind: Service
metadata: {name: one}
spec: {ports: [{port: 80, targetPort: http}]}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: one}
binaryData: {a: YQ==}
immutable: true
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: one}
spec: {rules: [{http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}]}}]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: one}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: a}
subjects: [{kind: Group, name: a}]
---
apiVersion: apps/v1
kind: ControllerRevision
metadata: {name: one}
revision: 1
data: {any: [thing]}
---
apiVersion: fleet.cattle.io/v1alpha1
kind: GitRepo
metadata: {name: one}
spec: {repo: a, paths: [a], correctDrift: {enabled: true}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: taps.example.com}
spec:
  group: example.com
  scope: Cluster
  names: {kind: Tap, plural: taps}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            names: {type: array, items: {type: string, maxLength: 3}, default: [a]}
            sizes: {type: object, additionalProperties: {type: number, minimum: 0.5}}
