# Dask workers on this machine: tensorthaw run JOB --cluster configs/clusters/local.yaml
# They have one thread each, and admit only this job.
kind: local
workers: 2          # without this line, one a core
# memory: 4GB       # a worker's limit; without it, they share the machine's memory equally
