# Two daemons as one service, on an etcd that you run. Replace the image by one
# with muster's wheel installed, and the address of etcd. Then:
#
#   muster credential issue muster --daemon
#   kubectl create secret generic muster-daemon --from-file muster.pem
#   kubectl create secret generic muster-etcd --from-file ca.crt --from-file tls.crt --from-file tls.key
apiVersion: v1
kind: Service
metadata:
  name: muster
spec:
  # Workers are given each daemon's own name.
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app: muster
  ports:
    - name: grpc
      port: 29450
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: muster
spec:
  serviceName: muster
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app: muster
  template:
    metadata:
      labels:
        app: muster
    spec:
      enableServiceLinks: false
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app: muster
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
      containers:
        - name: muster
          image: muster
          command:
            - muster
            - serve
            - --listen=0.0.0.0:29450
            - --credential=/secrets/muster/muster.pem
            - --etcd=https://etcd-0.etcd:2379,https://etcd-1.etcd:2379,https://etcd-2.etcd:2379
            - --etcd-ca=/secrets/etcd/ca.crt
            - --etcd-cert=/secrets/etcd/tls.crt
            - --etcd-key=/secrets/etcd/tls.key
            # For `kubectl port-forward`. 0.0.0.0:29451 shows all jobs' names to the cluster.
            - --http=29451
          readinessProbe:
            tcpSocket:
              port: 29450
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
          volumeMounts:
            - name: credential
              mountPath: /secrets/muster
              readOnly: true
            - name: etcd
              mountPath: /secrets/etcd
              readOnly: true
      volumes:
        - name: credential
          secret:
            secretName: muster-daemon
        - name: etcd
          secret:
            secretName: muster-etcd
