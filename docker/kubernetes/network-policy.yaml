# The executor dials nothing, not even DNS. It takes calls from pods, in any namespace, that carry the label below.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: executor
  namespace: codemode
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: codemode-executor
  policyTypes: [Ingress, Egress]
  egress: []
  ingress:
    - from:
        - namespaceSelector: {}
          podSelector:
            matchLabels:
              codemode-client: "true"
      ports:
        - {protocol: TCP, port: 8001}
