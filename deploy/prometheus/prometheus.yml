# Any API process answers for the whole fleet, so one target is enough, also behind a load balancer.
global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: covey
    authorization:
      credentials_file: covey-metrics-key # Holds COVEY_METRICS_KEY.
    static_configs:
      - targets: ["127.0.0.1:8700"] # In Kubernetes, covey-api.covey.svc:8700
