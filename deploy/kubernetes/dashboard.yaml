apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop-jobs
spec:
  # Each replica reports the whole app's metrics, so the autoscaler would count two as double.
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: shop-jobs}
  template:
    metadata:
      # Not `app`: where Prometheus copies a pod's labels, that would displace the metrics' own.
      labels: {app.kubernetes.io/name: shop-jobs}
    spec:
      securityContext: {runAsNonRoot: true}
      containers:
        - name: dashboard
          image: shop:latest
          command: [oxcart, serve, "shop:app", --host=0.0.0.0, --allow-host=shop-jobs]
          envFrom:
            - secretRef: {name: shop}
          ports:
            - {name: http, containerPort: 8400}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
---
apiVersion: v1
kind: Service
metadata:
  name: shop-jobs
spec:
  selector: {app.kubernetes.io/name: shop-jobs}
  ports:
    - {name: http, port: 8400, targetPort: http}
