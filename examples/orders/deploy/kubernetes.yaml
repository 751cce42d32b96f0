# It expects a secret named `orders`, with the keys `jwt`, `postgres`, `mongodb` and `redis`. Behind an
# ingress, add its network as LILY__SERVER__TRUSTED_PROXIES.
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
      volumes:
        - { name: secrets, secret: { secretName: orders } }
      containers:
        - name: orders
          image: orders:0.1.0
          ports:
            - name: http
              containerPort: 8080
            - name: admin
              containerPort: 9090
          env:
            - { name: LILY__JWT__SECRET_FILE, value: /run/secrets/orders/jwt }
            - { name: LILY__POSTGRES__URL_FILE, value: /run/secrets/orders/postgres }
            - { name: LILY__MONGODB__URL_FILE, value: /run/secrets/orders/mongodb }
            - { name: LILY__REDIS__URL_FILE, value: /run/secrets/orders/redis }
          volumeMounts:
            - { name: secrets, mountPath: /run/secrets/orders, readOnly: true }
          # The port opens only after the migrations.
          startupProbe:
            httpGet:
              path: /health/live
              port: admin
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet:
              path: /health/live
              port: admin
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /health/ready
              port: admin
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
