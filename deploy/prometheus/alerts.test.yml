# For `promtool test rules`: each alert fires on its fault, and not on the nearest healthy case.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="covey",instance="a"}', values: 0+0x40 }
      - { series: 'up{job="covey",instance="b"}', values: 0+0x40 }
    alert_rule_test:
      - alertname: CoveyDown
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: page }
            exp_annotations: { summary: "No API answers a scrape. It or PostgreSQL is down." }
  - interval: 1m
    input_series:
      - { series: 'up{job="covey",instance="a"}', values: 1+0x40 }
      - { series: 'up{job="covey",instance="b"}', values: 0+0x40 }
    alert_rule_test: [{ alertname: CoveyDown, eval_time: 40m }]

  - interval: 1m
    input_series:
      - { series: 'covey_redis_up', values: 0+0x40 }
    alert_rule_test:
      - alertname: CoveyRedisDown
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: page }
            exp_annotations: { summary: "Redis does not answer, so no run starts." }
  - interval: 1m
    input_series:
      - { series: 'covey_redis_up', values: 1+0x40 }
    alert_rule_test: [{ alertname: CoveyRedisDown, eval_time: 40m }]

  - interval: 1m
    input_series:
      - { series: 'covey_runs_queued{queue="gpu",priority="low"}', values: 1+0x40 }
      - { series: 'covey_workers{queue="gpu"}', values: 0+0x40 }
    alert_rule_test:
      - alertname: CoveyNoWorkers
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: page, queue: gpu }
            exp_annotations: { summary: "Queue gpu has runs and no worker." }
  - interval: 1m
    input_series:
      - { series: 'covey_runs_queued{queue="gpu",priority="low"}', values: 0+0x40 }
      - { series: 'covey_workers{queue="gpu"}', values: 0+0x40 }
    alert_rule_test: [{ alertname: CoveyNoWorkers, eval_time: 40m }]

  - interval: 1m
    input_series:
      - { series: 'covey_oldest_queued_seconds{queue="gpu",priority="normal"}', values: 301+0x40 }
      - { series: 'covey_oldest_queued_seconds{queue="gpu",priority="low"}', values: 9000+0x40 }
    alert_rule_test:
      - alertname: CoveyBacklogOld
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: page, queue: gpu }
            exp_annotations: { summary: "A run has been in queue gpu for over 5 minutes." }
  - interval: 1m
    input_series:
      - { series: 'covey_oldest_queued_seconds{queue="gpu",priority="normal"}', values: 299+0x40 }
      - { series: 'covey_oldest_queued_seconds{queue="gpu",priority="low"}', values: 9000+0x40 }
    alert_rule_test: [{ alertname: CoveyBacklogOld, eval_time: 40m }]

  - interval: 1m
    input_series:
      - { series: 'covey_timer_lag_seconds', values: 61+0x40 }
    alert_rule_test:
      - alertname: CoveyTimersLate
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: page }
            exp_annotations: { summary: "Timers or schedules are over a minute late." }
  - interval: 1m
    input_series:
      - { series: 'covey_timer_lag_seconds', values: 1+0x40 }
    alert_rule_test: [{ alertname: CoveyTimersLate, eval_time: 40m }]

  - interval: 1m
    input_series:
      - { series: 'covey_http_responses_total{status="503"}', values: 0+2x40 }
      - { series: 'covey_http_responses_total{status="429"}', values: 0+50x40 }
    alert_rule_test:
      - alertname: CoveyApiErrors
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: page }
            exp_annotations: { summary: "The API answers with server errors." }
  - interval: 1m
    input_series:
      - { series: 'covey_http_responses_total{status="503"}', values: 99+0x40 }
      - { series: 'covey_http_responses_total{status="429"}', values: 0+50x40 }
    alert_rule_test: [{ alertname: CoveyApiErrors, eval_time: 40m }]

  - interval: 1m
    input_series:
      - { series: 'covey_runs_ended_total{status="failed",code="max_turns"}', values: 0+3x40 }
      - { series: 'covey_runs_ended_total{status="succeeded"}', values: 0+10x40 }
    alert_rule_test:
      - alertname: CoveyRunsFailing
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: page }
            exp_annotations: { summary: "Over a fifth of runs fail." }
  - interval: 1m
    input_series:
      - { series: 'covey_runs_ended_total{status="failed",code="max_turns"}', values: 0+2x40 }
      - { series: 'covey_runs_ended_total{status="succeeded"}', values: 0+10x40 }
    alert_rule_test: [{ alertname: CoveyRunsFailing, eval_time: 40m }]

  - interval: 1m
    input_series:
      - { series: 'covey_model_failures_total{model="m",code="model_auth"}', values: 0+0x38 1 1 }
    alert_rule_test:
      - alertname: CoveyModelRefuses
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: page, model: m, code: model_auth }
            exp_annotations: { summary: "m refuses calls: model_auth." }
  - interval: 1m
    input_series:
      - { series: 'covey_model_failures_total{model="m",code="model_auth"}', values: 1+0x40 }
    alert_rule_test: [{ alertname: CoveyModelRefuses, eval_time: 40m }]

  - interval: 1m
    input_series:
      - { series: 'covey_spend_usd_total{model="m",instance="a"}', values: 0+2x40 }
      - { series: 'covey_spend_usd_total{model="m",instance="b"}', values: 0+1x40 }
    alert_rule_test:
      - alertname: CoveySpendHigh
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: page }
            exp_annotations: { summary: "Over $50 was spent in the last hour." }
  - interval: 1m
    input_series:
      - { series: 'covey_spend_usd_total{model="m",instance="a"}', values: 0+1x40 }
      - { series: 'covey_spend_usd_total{model="m",instance="b"}', values: 0+1x40 }
    alert_rule_test: [{ alertname: CoveySpendHigh, eval_time: 40m }]

  - interval: 1m
    input_series:
      - { series: 'covey_model_failures_total{model="m",code="rate_limited"}', values: 0+7x40 }
    alert_rule_test:
      - alertname: CoveyRateLimited
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: ticket, model: m }
            exp_annotations: { summary: "m keeps answering 429." }
  - interval: 1m
    input_series:
      - { series: 'covey_model_failures_total{model="m",code="rate_limited"}', values: 0+5x40 }
    alert_rule_test: [{ alertname: CoveyRateLimited, eval_time: 40m }]

  - interval: 1m
    input_series:
      - { series: 'covey_recoveries_total{reason="worker_lost"}', values: 0+0x38 1 1 }
    alert_rule_test:
      - alertname: CoveyWorkersDying
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: ticket }
            exp_annotations: { summary: "A worker died or lost its lease with runs in hand." }
  - interval: 1m
    input_series:
      - { series: 'covey_recoveries_total{reason="worker_lost"}', values: 1+0x40 }
    alert_rule_test: [{ alertname: CoveyWorkersDying, eval_time: 40m }]

  - interval: 1m
    input_series:
      - { series: 'covey_hand_backs_total{reason="unfit"}', values: 0+4x40 }
    alert_rule_test:
      - alertname: CoveyWorkersUnfit
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: ticket }
            exp_annotations: { summary: "Workers lack something that runs need." }
  - interval: 1m
    input_series:
      - { series: 'covey_hand_backs_total{reason="unfit"}', values: 0+0x38 4 8 }
    alert_rule_test: [{ alertname: CoveyWorkersUnfit, eval_time: 40m }]

  - interval: 1m
    input_series:
      - { series: 'covey_runs_ended_total{status="failed",code="internal_error"}', values: 0+0x38 1 1 }
    alert_rule_test:
      - alertname: CoveyInternalErrors
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: ticket, code: internal_error }
            exp_annotations: { summary: "A run failed with internal_error." }
  - interval: 1m
    input_series:
      - { series: 'covey_runs_ended_total{status="failed",code="internal_error"}', values: 1+0x40 }
    alert_rule_test: [{ alertname: CoveyInternalErrors, eval_time: 40m }]

  - interval: 1m
    input_series:
      - { series: 'covey_oldest_wait_seconds{kind="budget"}', values: 90000+0x40 }
      - { series: 'covey_oldest_wait_seconds{kind="timer"}', values: 90000+0x40 }
    alert_rule_test:
      - alertname: CoveyWaitingForPeople
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: ticket, kind: budget }
            exp_annotations: { summary: "A wait of kind budget has been open for over a day." }
  - interval: 1m
    input_series:
      - { series: 'covey_oldest_wait_seconds{kind="budget"}', values: 3600+0x40 }
      - { series: 'covey_oldest_wait_seconds{kind="timer"}', values: 90000+0x40 }
    alert_rule_test: [{ alertname: CoveyWaitingForPeople, eval_time: 40m }]

  - interval: 1m
    input_series:
      - { series: 'covey_batches_paused{code="model_auth"}', values: 1+0x40 }
      - { series: 'covey_batches_paused', values: 1+0x40 }
    alert_rule_test:
      - alertname: CoveyBatchPaused
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: ticket, code: model_auth }
            exp_annotations: { summary: "A batch has paused itself: model_auth." }
  - interval: 1m
    input_series:
      - { series: 'covey_batches_paused{code="model_auth"}', values: 0+0x40 }
      - { series: 'covey_batches_paused', values: 1+0x40 }
    alert_rule_test: [{ alertname: CoveyBatchPaused, eval_time: 40m }]

  - interval: 1m
    input_series:
      - { series: 'covey_oldest_webhook_seconds{webhook="ops"}', values: 1801+0x40 }
    alert_rule_test:
      - alertname: CoveyWebhookStuck
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: ticket, webhook: ops }
            exp_annotations: { summary: "Webhook ops has not taken an event for 30 minutes." }
  - interval: 1m
    input_series:
      - { series: 'covey_oldest_webhook_seconds{webhook="ops"}', values: 60+0x40 }
    alert_rule_test: [{ alertname: CoveyWebhookStuck, eval_time: 40m }]
