# It expects a secret named `orders`, with LILY__JWT__SECRET, LILY__POSTGRES__URL, LILY__MONGODB__URL
# and LILY__REDIS__URL. Behind an ingress, add its network as LILY__SERVER__TRUSTED_PROXIES.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: orders
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      app: orders
  template:
    metadata:
      labels:
        app: orders
    spec:
      # Longer than the shutdown's timeout, so that the report is logged before SIGKILL.
      terminationGracePeriodSeconds: 35
      automountServiceAccountToken: false
      containers:
        - name: orders
          image: orders:0.1.0
          ports:
            - name: http
              containerPort: 8080
          envFrom:
            - secretRef:
                name: orders
          env:
            # Longer than the readiness probe needs to fail.
            - name: LILY__SHUTDOWN__DELAY
              value: 6s
            # The delay, and twice the longest request: the drain gets half of what is left.
            - name: LILY__SHUTDOWN__TIMEOUT
              value: 30s
          # The port opens only after the migrations.
          startupProbe:
            httpGet:
              path: /health/live
              port: http
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet:
              path: /health/live
              port: http
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /health/ready
              port: http
            periodSeconds: 2
            timeoutSeconds: 3
            failureThreshold: 2
          resources:
            requests:
              cpu: 250m
              memory: 256Mi
            limits:
              memory: 1Gi
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
---
apiVersion: v1
kind: Service
metadata:
  name: orders
spec:
  selector:
    app: orders
  ports:
    - name: http
      port: 80
      targetPort: http
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: orders
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app: orders
