groups:
  - name: patchmesh
    rules:
      - alert: PatchmeshDown
        expr: absent(patchmesh_queue_depth)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No process reports its queues. NATS or every process is down, or none is scraped.

      - alert: PatchmeshRoleUnserved
        expr: max by (role) (patchmesh_queue_depth) > 0 unless on (role) patchmesh_serving
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Work waits for {{ $labels.role }}, and no process serves it. Start one.

      - alert: PatchmeshBacklog
        expr: >-
          max by (role) (patchmesh_queue_depth) - sum by (role) (patchmesh_steps_running) > 10
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Work piles up for {{ $labels.role }}. Add processes, or slots.

      - alert: PatchmeshWorkersDying
        expr: sum by (role) (increase(patchmesh_takeovers_total[30m])) > 3
        labels: { severity: warning }
        annotations:
          summary: Workers for {{ $labels.role }} keep dying in their steps. See their logs and memory.

      - alert: PatchmeshProviderFailing
        expr: sum by (provider) (rate(patchmesh_provider_errors_total{kind!="overflow"}[5m])) * 60 > 2
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Calls to {{ $labels.provider }} keep failing. See its status, key and limits.

      - alert: PatchmeshTasksFailing
        expr: >-
          sum(increase(patchmesh_tasks_total{flow!~"review|retro|environment",status="failed"}[1h])) > 4
          and sum(increase(patchmesh_tasks_total{flow!~"review|retro|environment",status="failed"}[1h]))
          / sum(increase(patchmesh_tasks_total{flow!~"review|retro|environment"}[1h])) > 0.5
        labels: { severity: warning }
        annotations:
          summary: Over half of the last hour's tasks failed. `patchmesh list` says why.

      - alert: PatchmeshSpendingFast
        expr: sum(increase(patchmesh_cost_usd_total[1h])) > 50
        labels: { severity: warning }
        annotations:
          summary: The last hour cost over $50. `patchmesh stats --since 1d --by owner` says whose it was.
