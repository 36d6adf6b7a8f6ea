# A Prometheus rule file. For the Prometheus Operator, it is the spec of a PrometheusRule.
groups:
  - name: ballast
    rules:
      - alert: BallastNoLeader
        expr: absent(ballast_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No Ballast agent leads, so nothing is deployed and no canary moves."
          description: "Look at the agent's pods and their logs."
      - alert: BallastRepositoryFailed
        expr: ballast_source_failed{kind="GitRepo"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The GitRepo {{ $labels.name }} cannot be fetched, or its commit has failed."
          description: "ballast status {{ $labels.name }} -n {{ $labels.workspace }}"
      - alert: BallastHelmOpFailed
        expr: ballast_source_failed{kind="HelmOp"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The HelmOp {{ $labels.name }} cannot download its chart, or its version has failed."
          description: "ballast status {{ $labels.name }} -n {{ $labels.workspace }}"
      - alert: BallastStillRolledBack
        expr: ballast_source_rolled_back > 0
        for: 24h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.name }} has been rolled back for a day, and Git still has the bad commit."
          description: "ballast history {{ $labels.name }} -n {{ $labels.workspace }}"
      - alert: BallastDeploymentStuck
        expr: ballast_bundle_deployments{state=~"NotReady|WaitApplied|ErrApplied"} > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} BundleDeployments are {{ $labels.state }}, and some have been for an hour."
          description: "ballast status -A"
      - alert: BallastDrift
        expr: ballast_source_drifted_objects > 0 or ballast_objects{state=~"Modified|Missing"} > 0 unless on () ballast_source_drifted_objects > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} objects differ from Git."
          description: "ballast drift -A"
      - alert: BallastDriftFight
        expr: increase(ballast_drift_corrections_total[1h]) > 10
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Something keeps undoing drift correction."
          description: "kubectl get events -A --field-selector reason=DriftCorrected"
      - alert: BallastCanaryHeld
        expr: ballast_rollouts{state="Held"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A guardrail holds {{ $value }} canaries."
          description: "ballast status -A"
      - alert: BallastCanaryDegraded
        expr: ballast_rollouts{state="Degraded"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} canaries were aborted, or have passed their deadline."
          description: "ballast status -A"
      - alert: BallastCanaryOverloaded
        expr: ballast_rollouts{state="Overloaded"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "One side of a canary takes all traffic, since the other has no pod."
          description: "ballast status -A"
      - alert: BallastReleaseHalted
        expr: ballast_held_releases{state="Halted"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} staged releases are halted."
          description: "ballast status -A"
      - alert: BallastClusterSilent
        expr: ballast_clusters{state="Silent"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} clusters are not heard from."
          description: "kubectl get clusters.fleet.cattle.io -A"
      - alert: BallastApiErrors
        expr: >-
          sum without (verb, code) (rate(ballast_api_requests_total{code=~"5xx|429|none"}[5m]))
          / sum without (verb, code) (rate(ballast_api_requests_total[5m])) > 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "More than a fifth of the agent's requests fail."
          description: "Look at the agent's log, and at the API server."
