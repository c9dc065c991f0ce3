# Prometheus rules for Elision's runs. `elision status RUN_DIR` says more about each, and names the key to change.
groups:
  - name: elision
    rules:
      - alert: ElisionRunStalled
        expr: max by (run) (ray_elision_seconds_since_step) > 1800
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.run }} has made no step for {{ $value | humanizeDuration }}"
      # A run that finishes may exit before its last step is scraped.
      - alert: ElisionRunGone
        expr: >-
          0 < max by (run) (last_over_time(ray_elision_step[1h]))
          < max by (run) (last_over_time(ray_elision_steps[1h])) - 1
          unless max by (run) (ray_elision_step)
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.run }} stopped reporting at step {{ $value }}. The same command resumes it"
      - alert: ElisionRoleMissing
        expr: >-
          max by (run, role) (ray_elision_roles) == 0
          and on (run) max by (run) (ray_elision_seconds_since_step) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.run }} has no {{ $labels.role }}"
      - alert: ElisionRolesKeepDying
        expr: sum by (run) (delta(ray_elision_lost_roles[30m])) > 5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }} keeps losing roles. Its events.jsonl has the causes"
      - alert: ElisionLearnerStarved
        expr: max by (run) (avg_over_time(ray_elision_activity{role="learner", activity="waiting for a batch"}[30m])) > 0.5
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The learner of {{ $labels.run }} waits {{ $value | humanizePercentage }} of the time"
      - alert: ElisionLearningFault
        expr: max by (run, kind) (ray_elision_learning_fault) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Learning has gone wrong in {{ $labels.run }}: {{ $labels.kind }}"
      - alert: ElisionGroupsDropped
        expr: sum by (run) (delta(ray_elision_dropped_groups[1h])) > 20
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }} dropped over 20 groups in an hour"
