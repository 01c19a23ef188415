# The admin port is left out. Reach it with `kubectl port-forward deployment/fuseline 8801`.
apiVersion: v1
kind: Service
metadata:
  name: fuseline
  labels:
    app.kubernetes.io/name: fuseline
spec:
  selector:
    app.kubernetes.io/name: fuseline
  ports:
    - name: agents
      port: 8800
      targetPort: agents
