# Two standing servers, at sparsewire-0.sparsewire:7470 and sparsewire-1.sparsewire:7470. They need two secrets:
#   kubectl create secret generic sparsewire-token --from-file=token
#   kubectl create secret tls sparsewire-tls --cert=server.crt --key=server.key   # valid for both names
apiVersion: v1
kind: Service
metadata:
  name: sparsewire
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app: sparsewire
  ports:
    - {name: flight, port: 7470}
    - {name: metrics, port: 7471}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: sparsewire
spec:
  serviceName: sparsewire
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app: sparsewire
  template:
    metadata:
      labels:
        app: sparsewire
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 120 # to checkpoint every job
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app: sparsewire
      containers:
        - name: server
          image: sparsewire:0.1.0
          args:
            - serve
            - --listen=0.0.0.0:7470
            - --metrics=0.0.0.0:7471
            - --state-dir=/state
            - --memory=6GiB
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
            - --log-format=json
          env:
            - name: SPARSEWIRE_TOKEN
              valueFrom:
                secretKeyRef: {name: sparsewire-token, key: token}
          readinessProbe:
            tcpSocket: {port: 7470} # Kubernetes's gRPC probe does not speak TLS
          resources:
            requests: {cpu: "2", memory: 8Gi}
            limits: {memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: state, mountPath: /state}
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        - name: tls
          secret:
            secretName: sparsewire-tls
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 10Gi
