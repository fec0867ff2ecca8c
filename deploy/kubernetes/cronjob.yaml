apiVersion: batch/v1
kind: CronJob
metadata:
  name: tensorthaw
spec:
  schedule: "30 3 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 21600
  jobTemplate:
    spec:
      backoffLimit: 8
      activeDeadlineSeconds: 72000
      podFailurePolicy:
        rules:
          # An eviction doesn't count as a try.
          - action: Ignore
            onPodConditions: [{type: DisruptionTarget, status: "True"}]
          # A bug, a wrong file or bad data would only fail again. Exit 75 and a kill are retried.
          - action: FailJob
            onExitCodes: {containerName: run, operator: In, values: [1, 2, 3]}
      template:
        metadata:
          labels: {app.kubernetes.io/name: tensorthaw}
        spec:
          restartPolicy: Never
          serviceAccountName: tensorthaw
          terminationGracePeriodSeconds: 180
          securityContext:
            runAsNonRoot: true
            fsGroup: 10001
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: run
              image: tensorthaw:0.1.0
              args: [run, /data/job.yaml, --cluster, /etc/tensorthaw/kubernetes.yaml]
              env:  # for --cluster tls://tensorthaw-scheduler:8786
                - {name: DASK_DISTRIBUTED__COMM__TLS__CA_FILE, value: /tls/tls.crt}
                - {name: DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT, value: /tls/tls.crt}
                - {name: DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY, value: /tls/tls.key}
              envFrom:
                - secretRef: {name: tensorthaw-env, optional: true}
              resources:
                requests: {cpu: "1", memory: 4Gi}
                limits: {memory: 4Gi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: data, mountPath: /data}
                - {name: cluster, mountPath: /etc/tensorthaw, readOnly: true}
                - {name: tmp, mountPath: /tmp}
                - {name: tls, mountPath: /tls, readOnly: true}
          volumes:
            - {name: data, persistentVolumeClaim: {claimName: tensorthaw-data}}
            - {name: cluster, configMap: {name: tensorthaw-cluster}}
            - {name: tmp, emptyDir: {}}
            - {name: tls, secret: {secretName: tensorthaw-tls, optional: true}}
