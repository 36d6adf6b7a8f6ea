# For people who only look. docs/teams.md says where to bind these roles.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ballast-viewer
  labels: {{ include "ballast.labels" (list $ "ballast") }}
rules:
  - apiGroups: [fleet.cattle.io]
    resources: [gitrepos, helmops, bundles, clusters, clustergroups, schedules, policies, gitreporestrictions, bundlenamespacemappings]
    verbs: [get, list, watch]
  - apiGroups: [ballast.dev]
    resources: [interventions, notifiers, rollouts, analysisruns, analysistemplates]
    verbs: [get, list, watch]
  - apiGroups: ["", apps, batch]
    resources: [pods, pods/log, events, replicasets, deployments, statefulsets, daemonsets, jobs, cronjobs]
    verbs: [get, list, watch]
---
# They may also sync, pause, approve, roll back and steer Rollouts.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ballast-operator
  labels: {{ include "ballast.labels" (list $ "ballast") }}
rules:
  - apiGroups: [fleet.cattle.io]
    resources: [gitrepos, helmops, bundles, clusters, clustergroups, schedules, policies, gitreporestrictions, bundlenamespacemappings]
    verbs: [get, list, watch]
  - apiGroups: [ballast.dev]
    resources: [interventions, notifiers, rollouts, analysisruns, analysistemplates]
    verbs: [get, list, watch]
  - apiGroups: ["", apps, batch]
    resources: [pods, pods/log, events, replicasets, deployments, statefulsets, daemonsets, jobs, cronjobs]
    verbs: [get, list, watch]
  - apiGroups: [ballast.dev]
    resources: [interventions]
    verbs: [create]
  - apiGroups: [ballast.dev]
    resources: [rollouts, rollouts/status]
    verbs: [update]
  - apiGroups: [fleet.cattle.io]
    resources: [gitrepos/status, helmops/status]
    verbs: [get, patch]
---
# They may also write sources, Notifiers and Rollouts. Their namespace deploys only as the accounts that a Policy lists.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ballast-tenant
  labels: {{ include "ballast.labels" (list $ "ballast") }}
rules:
  - apiGroups: [fleet.cattle.io]
    resources: [gitrepos, helmops, bundles, clusters, clustergroups, schedules, policies, gitreporestrictions, bundlenamespacemappings]
    verbs: [get, list, watch]
  - apiGroups: [ballast.dev]
    resources: [interventions, notifiers, rollouts, analysisruns, analysistemplates]
    verbs: [get, list, watch]
  - apiGroups: ["", apps, batch]
    resources: [pods, pods/log, events, replicasets, deployments, statefulsets, daemonsets, jobs, cronjobs]
    verbs: [get, list, watch]
  - apiGroups: [ballast.dev]
    resources: [interventions]
    verbs: [create]
  - apiGroups: [ballast.dev]
    resources: [rollouts, rollouts/status]
    verbs: [update]
  - apiGroups: [fleet.cattle.io]
    resources: [gitrepos/status, helmops/status]
    verbs: [get, patch]
  - apiGroups: [fleet.cattle.io]
    resources: [gitrepos, helmops]
    verbs: [create, update, patch, delete]
  - apiGroups: [ballast.dev]
    resources: [notifiers]
    verbs: [create, update, patch, delete]
  - apiGroups: [ballast.dev]
    resources: [rollouts]
    verbs: [patch]
---
# For a bundle's ServiceAccount, beside the role admin, which lacks the kinds that a canary needs.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ballast-deployer
  labels: {{ include "ballast.labels" (list $ "ballast") }}
rules:
  - apiGroups: [ballast.dev]
    resources: [rollouts, analysistemplates]
    verbs: [get, list, create, update, patch, delete]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [httproutes, grpcroutes]
    verbs: [get, list, create, update, patch, delete]
  - apiGroups: [networking.istio.io]
    resources: [virtualservices, destinationrules]
    verbs: [get, list, create, update, patch, delete]
  - apiGroups: [traefik.io]
    resources: [traefikservices, ingressroutes]
    verbs: [get, list, create, update, patch, delete]
---
# An Intervention names the user who created it, and is never changed.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: ballast-interventions
  labels: {{ include "ballast.labels" (list $ "ballast") }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [ballast.dev], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [interventions]}
  validations:
    - expression: oldObject != null || has(object.spec.by) && object.spec.by == request.userInfo.username
      messageExpression: "'spec.by must be your own name, which is ' + request.userInfo.username"
    - expression: oldObject == null || object.spec == oldObject.spec
      message: an Intervention cannot be changed; create another
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: ballast-interventions
  labels: {{ include "ballast.labels" (list $ "ballast") }}
spec:
  policyName: ballast-interventions
  validationActions: [Deny]
---
# `ballast sync` patches one field of a source's status. That right must not let anyone rewrite the rest, such as its history.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: ballast-history
  labels: {{ include "ballast.labels" (list $ "ballast") }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [fleet.cattle.io], apiVersions: ["*"], operations: [UPDATE], resources: [gitrepos/status, helmops/status]}
  matchConditions:
    - name: may-only-patch
      expression: "!authorizer.requestResource.check('update').allowed()"
  variables:
    - name: old
      expression: "has(oldObject.status) ? dyn(oldObject.status) : dyn({})"
    - name: new
      expression: "has(object.status) ? dyn(object.status) : dyn({})"
  validations:
    - expression: >-
        variables.old.all(key, key in variables.new) &&
        variables.new.all(key, key == 'lastWebhookTime' || key in variables.old && variables.new[key] == variables.old[key])
      message: you may set only status.lastWebhookTime
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: ballast-history
  labels: {{ include "ballast.labels" (list $ "ballast") }}
spec:
  policyName: ballast-history
  validationActions: [Deny]
---
# An operator resumes and restarts a Rollout through its spec. A pod template of their own could read any Secret.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: ballast-rollouts
  labels: {{ include "ballast.labels" (list $ "ballast") }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [ballast.dev], apiVersions: ["*"], operations: [UPDATE], resources: [rollouts]}
  matchConditions:
    - name: is-an-operator
      expression: >-
        !authorizer.requestResource.check('patch').allowed() &&
        authorizer.group('ballast.dev').resource('interventions').namespace(request.namespace).check('create').allowed()
  variables:
    - name: old
      expression: dyn(oldObject.spec)
    - name: new
      expression: dyn(object.spec)
  validations:
    - expression: >-
        variables.old.all(key, key == 'paused' || key in variables.new) &&
        variables.new.all(key, key in ['paused', 'restartAt'] || key in variables.old && variables.new[key] == variables.old[key])
      message: you may set only spec.paused and spec.restartAt; ballast rollback returns to an earlier version
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: ballast-rollouts
  labels: {{ include "ballast.labels" (list $ "ballast") }}
spec:
  policyName: ballast-rollouts
  validationActions: [Deny]
