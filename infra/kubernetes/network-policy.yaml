# Who may connect to the pods of rayjob.yaml and rayservice.yaml. What no rule allows is denied.
# Egress stays open: the pods call DNS, the Kubernetes API, the model hub and the gateway's upstream.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: elision-train
spec:
  podSelector:
    matchLabels: {elision/cluster: train}
  policyTypes: [Ingress]
  ingress:
    # On every port, as Ray's workers, gloo, NCCL and Elision's roles listen on whichever is free.
    - from:
        - podSelector:
            matchLabels: {elision/cluster: train}
    # The job's submitter, by the labels that KubeRay gives it.
    - from:
        - podSelector:
            matchLabels:
              ray.io/originated-from-crd: RayJob
              ray.io/originated-from-cr-name: elision-train
      ports:
        - {protocol: TCP, port: 8265}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: elision-gateway
spec:
  podSelector:
    matchLabels: {elision/cluster: gateway}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {elision/cluster: gateway}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: elision-operator
spec:
  podSelector:
    matchLabels: {ray.io/node-type: head}
    matchExpressions:
      - {key: elision/cluster, operator: Exists}
  policyTypes: [Ingress]
  ingress:
    - from:
        # Edit: the namespace that the KubeRay operator runs in.
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: ray-system}
          podSelector:
            matchLabels: {app.kubernetes.io/component: kuberay-operator}
      ports:
        - {protocol: TCP, port: 8265}
---
# Covers the training cluster too, whose gateway opens with env.external.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: elision-clients
spec:
  podSelector:
    matchExpressions:
      - {key: elision/cluster, operator: Exists}
  policyTypes: [Ingress]
  ingress:
    # In this namespace. Add a namespaceSelector for clients in another.
    - from:
        - podSelector:
            matchLabels: {elision/client: "true"}
      ports:
        - {protocol: TCP, port: 8000}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: elision-metrics
spec:
  podSelector:
    matchLabels: {elision/cluster: train}
  policyTypes: [Ingress]
  ingress:
    - from:
        # Edit: the namespace that Prometheus runs in.
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: prometheus-system}
          podSelector:
            matchLabels: {app.kubernetes.io/name: prometheus}
      ports:
        - {protocol: TCP, port: 8080}
