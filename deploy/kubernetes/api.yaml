apiVersion: apps/v1
kind: Deployment
metadata:
  name: covey-api
spec:
  replicas: 2
  selector:
    matchLabels: { app: covey-api }
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  template:
    metadata:
      labels: { app: covey-api }
    spec:
      terminationGracePeriodSeconds: 30
      containers:
        - name: covey
          image: covey-project
          args: [api, --host, 0.0.0.0, --port, "8700"]
          envFrom:
            - secretRef: { name: covey }
            - secretRef: { name: covey-api }
          ports:
            - { name: http, containerPort: 8700 }
          resources:
            requests: { cpu: 250m, memory: 256Mi }
            limits: { memory: 1Gi }
          startupProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          # Not /readyz: with Redis down, the API still accepts runs, and every pod would leave the Service together.
          readinessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop:
              exec: { command: [sleep, "5"] } # Until the Service has stopped sending requests here.
---
apiVersion: v1
kind: Service
metadata:
  name: covey-api
spec:
  selector: { app: covey-api }
  ports:
    - { name: http, port: 8700, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: covey-api
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: covey-api }
