# One worker for every 150 runs that are queued or running. The backlog alone would shrink a fleet that just keeps up.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: covey-worker
spec:
  scaleTargetRef: { name: covey-worker }
  minReplicaCount: 1 # Never 0: workers also fire timers and schedules.
  maxReplicaCount: 10 # Each takes up to 7 PostgreSQL connections, and a rollout doubles their number.
  fallback: { failureThreshold: 3, replicas: 3 }
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown:
          stabilizationWindowSeconds: 300
          policies:
            - { type: Pods, value: 1, periodSeconds: 120 }
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: http://prometheus.monitoring.svc:9090
        query: >-
          sum(max by (priority) (covey_runs_queued{queue="default"})) + max(covey_runs_running{queue="default"})
        threshold: "150"
        ignoreNullValues: "false" # No data means that the API is down, not that there is no work.
