apiVersion: v1
kind: Service
metadata:
  name: perpro
spec:
  selector:
    app.kubernetes.io/name: perpro
  # The admin port is left out: probes and scrapers go to each pod.
  ports:
    - name: http
      port: 8400
      targetPort: http
