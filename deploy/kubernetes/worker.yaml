# For another queue, copy this and scaling.yaml, and change the names and the queue.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: covey-worker
spec:
  selector:
    matchLabels: { app: covey-worker }
  strategy:
    # New workers first, so that a run that needs the new code finds one.
    rollingUpdate: { maxUnavailable: 0, maxSurge: 100% }
  template:
    metadata:
      labels: { app: covey-worker }
    spec:
      terminationGracePeriodSeconds: 140 # The drain timeout, and 20 s to hand the runs back and close.
      containers:
        - name: covey
          image: covey-project
          args:
            [worker, --queues, default, --concurrency, "200", --drain-timeout, "120",
             --health-host, 0.0.0.0, --health-port, "8701"]
          envFrom:
            - secretRef: { name: covey }
          ports:
            - { name: health, containerPort: 8701 }
          resources:
            requests: { cpu: 500m, memory: 512Mi }
            limits: { memory: 2Gi }
          startupProbe:
            httpGet: { path: /healthz, port: health }
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          readinessProbe:
            httpGet: { path: /readyz, port: health }
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: health }
            timeoutSeconds: 5
            failureThreshold: 6
