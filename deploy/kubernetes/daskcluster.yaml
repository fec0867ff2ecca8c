# A cluster that stays up between jobs, for: --cluster tls://tensorthaw-scheduler:8786
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: tensorthaw
  labels: {app.kubernetes.io/name: tensorthaw}
spec:
  worker:
    replicas: 8
    spec:
      automountServiceAccountToken: false
      securityContext: &unprivileged-pod
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      volumes: &volumes
        - {name: data, persistentVolumeClaim: {claimName: tensorthaw-data}}
        - {name: tmp, emptyDir: {}}
        - {name: tls, secret: {secretName: tensorthaw-tls}}
      containers:
        - name: worker
          image: &image tensorthaw:0.1.0
          # The operator sets DASK_WORKER_NAME.
          command: [dask, worker]
          args: ["tls://tensorthaw-scheduler:8786", --name, $(DASK_WORKER_NAME), --nthreads, "1", --memory-limit, 4GiB,
                 --protocol, tls, --tls-ca-file, /tls/tls.crt, --tls-cert, /tls/tls.crt, --tls-key, /tls/tls.key]
          envFrom: &credentials
            - secretRef: {name: tensorthaw-env, optional: true}
          resources: &resources
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
          securityContext: &unprivileged
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: &mounts
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            - {name: tls, mountPath: /tls, readOnly: true}
  scheduler:
    spec:
      automountServiceAccountToken: false
      securityContext: *unprivileged-pod
      volumes: *volumes
      containers:
        - name: scheduler
          image: *image
          command: [dask, scheduler]
          args: [--host, 0.0.0.0, --no-dashboard,
                 --protocol, tls, --tls-ca-file, /tls/tls.crt, --tls-cert, /tls/tls.crt, --tls-key, /tls/tls.key]
          envFrom: *credentials
          resources: *resources
          securityContext: *unprivileged
          volumeMounts: *mounts
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
            - {name: http-dashboard, containerPort: 8787, protocol: TCP}
          readinessProbe:
            httpGet: {port: http-dashboard, path: /health}
    service:
      type: ClusterIP
      selector: {dask.org/cluster-name: tensorthaw, dask.org/component: scheduler}
      ports:
        - {name: tcp-comm, protocol: TCP, port: 8786, targetPort: tcp-comm}
        - {name: http-dashboard, protocol: TCP, port: 8787, targetPort: http-dashboard}
