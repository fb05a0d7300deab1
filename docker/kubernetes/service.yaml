# Headless: the name resolves to every ready pod, and each client balances its runs over them.
apiVersion: v1
kind: Service
metadata:
  name: executor
  namespace: codemode
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: codemode-executor
  ports:
    - {name: grpc, port: 8001, targetPort: grpc}
