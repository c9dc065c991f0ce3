# Has the Prometheus Operator scrape Ray's exporter, which also serves the run's metrics.
# The exporter asks for Ray's token. So make this Secret, and name it as authOptions.secretName in rayjob.yaml:
#   kubectl create secret generic elision-ray-token --from-literal=auth_token="$(openssl rand -hex 32)"
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: elision-train
  labels:
    release: prometheus  # Edit: what your Prometheus selects its monitors by
spec:
  selector:
    matchLabels: {elision/cluster: train}
  podMetricsEndpoints:
    - port: metrics  # KubeRay adds it to every pod, as 8080
      interval: 15s
      authorization:
        credentials: {name: elision-ray-token, key: auth_token}
