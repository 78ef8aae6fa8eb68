# Each alert has a section in docs/runbook.md. Every API reports the same figures, hence `max` over them.
# Set the thresholds to suit your load, above all that of CoveySpendHigh.
groups:
  - name: covey
    rules:
      - alert: CoveyDown
        expr: max(up{job="covey"} or vector(0)) == 0
        for: 2m
        labels: { severity: page }
        annotations:
          summary: "No API answers a scrape. It or PostgreSQL is down."
      - alert: CoveyRedisDown
        expr: min(covey_redis_up) == 0
        for: 2m
        labels: { severity: page }
        annotations:
          summary: "Redis does not answer, so no run starts."
      - alert: CoveyNoWorkers
        expr: max by (queue) (covey_workers) == 0 and on (queue) max by (queue) (covey_runs_queued) > 0
        for: 3m
        labels: { severity: page }
        annotations:
          summary: "Queue {{ $labels.queue }} has runs and no worker."
      - alert: CoveyBacklogOld
        expr: max by (queue) (covey_oldest_queued_seconds{priority!="low"}) > 300
        for: 5m
        labels: { severity: page }
        annotations:
          summary: "A run has been in queue {{ $labels.queue }} for over 5 minutes."
      - alert: CoveyTimersLate
        expr: max(covey_timer_lag_seconds) > 60
        for: 3m
        labels: { severity: page }
        annotations:
          summary: "Timers or schedules are over a minute late."
      - alert: CoveyApiErrors
        expr: sum(max by (status) (increase(covey_http_responses_total{status=~"5.."}[10m]))) > 10
        for: 5m
        labels: { severity: page }
        annotations:
          summary: "The API answers with server errors."
      - alert: CoveyRunsFailing
        expr: >-
          sum(max by (status, code) (increase(covey_runs_ended_total{status=~"failed|timed_out"}[15m]))) > 5
          > 0.2 * sum(max by (status, code) (increase(covey_runs_ended_total[15m])))
        for: 5m
        labels: { severity: page }
        annotations:
          summary: "Over a fifth of runs fail."
      - alert: CoveyModelRefuses
        expr: max by (model, code) (increase(covey_model_failures_total{code=~"model_auth|quota_exceeded"}[10m])) > 0
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.model }} refuses calls: {{ $labels.code }}."
      - alert: CoveySpendHigh
        expr: sum(max by (model) (increase(covey_spend_usd_total[1h]))) > 50
        labels: { severity: page }
        annotations:
          summary: "Over $50 was spent in the last hour."
      - alert: CoveyRateLimited
        expr: max by (model) (rate(covey_model_failures_total{code="rate_limited"}[10m])) > 0.1
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.model }} keeps answering 429."
      - alert: CoveyWorkersDying
        expr: max(increase(covey_recoveries_total{reason="worker_lost"}[15m])) > 0
        labels: { severity: ticket }
        annotations:
          summary: "A worker died or lost its lease with runs in hand."
      - alert: CoveyWorkersUnfit
        expr: max(increase(covey_hand_backs_total{reason="unfit"}[2m])) > 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "Workers lack something that runs need."
      - alert: CoveyInternalErrors
        expr: max by (code) (increase(covey_runs_ended_total{code=~"internal_error|worker_crashed"}[30m])) > 0
        labels: { severity: ticket }
        annotations:
          summary: "A run failed with {{ $labels.code }}."
      - alert: CoveyWaitingForPeople
        expr: max by (kind) (covey_oldest_wait_seconds{kind=~"approval|budget|connection|input"}) > 86400
        labels: { severity: ticket }
        annotations:
          summary: "A wait of kind {{ $labels.kind }} has been open for over a day."
      - alert: CoveyBatchPaused
        expr: max by (code) (covey_batches_paused{code!=""}) > 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "A batch has paused itself: {{ $labels.code }}."
      - alert: CoveyWebhookStuck
        expr: max by (webhook) (covey_oldest_webhook_seconds) > 1800
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "Webhook {{ $labels.webhook }} has not taken an event for 30 minutes."
