# Three nodes. Set the image to your registry's copy. See containers.md in the manual.
#   kubectl create secret generic coney --from-literal=password=... --from-literal=secret=$(openssl rand -hex 32)
#   kubectl apply -f kubernetes.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: coney
data:
  20-cluster.conf: |
    cluster_formation.peer_discovery_backend = k8s
    cluster_formation.target_cluster_size_hint = 3
    disk_free_limit.absolute = 1GB
---
# Gives each pod its name. A node needs its peers before it is ready.
apiVersion: v1
kind: Service
metadata:
  name: coney-nodes
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: coney}
  ports:
    - {name: cluster, port: 25672}
---
apiVersion: v1
kind: Service
metadata:
  name: coney
spec:
  selector: {app: coney}
  ports:
    - {name: amqp, port: 5672}
    - {name: management, port: 15672}
    - {name: prometheus, port: 15692}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: coney
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: coney}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: coney
spec:
  serviceName: coney-nodes
  replicas: 3
  # After a full stop, no node is ready until a majority runs.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: coney}
  template:
    metadata:
      labels: {app: coney}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 330
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {app: coney}
      containers:
        - name: coney
          image: coney:1.1.0
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: RABBITMQ_NODENAME
              value: rabbit@$(POD_NAME).coney-nodes.$(POD_NAMESPACE)
            - name: RABBITMQ_USE_LONGNAME
              value: "true"
            - name: RABBITMQ_DEFAULT_USER
              value: admin
            - name: RABBITMQ_DEFAULT_PASS
              valueFrom: {secretKeyRef: {name: coney, key: password}}
            - name: RABBITMQ_ERLANG_COOKIE
              valueFrom: {secretKeyRef: {name: coney, key: secret}}
          ports:
            - {name: amqp, containerPort: 5672}
            - {name: management, containerPort: 15672}
            - {name: prometheus, containerPort: 15692}
            - {name: cluster, containerPort: 25672}
          # There is no liveness probe: a restart does not help a node that waits for its peers.
          readinessProbe:
            tcpSocket: {port: amqp}
            periodSeconds: 5
          lifecycle:
            preStop:
              exec:
                command: [rabbitmq-upgrade, await_online_quorum_plus_one, -t, "300"]
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 512Mi}
          volumeMounts:
            - {name: data, mountPath: /var/lib/rabbitmq}
            - {name: configuration, mountPath: /etc/rabbitmq/conf.d, readOnly: true}
      volumes:
        - name: configuration
          configMap: {name: coney}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
