# A second guard beside TLS: only these pods and the operator may reach a scheduler or a worker.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tensorthaw
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: tensorthaw}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: tensorthaw}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: dask-operator}
