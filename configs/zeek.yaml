# From a Zeek archive to a morning digest: see docs/zeek.md.
version: 1
output: ../out/zeek             # paths start at this file's folder
params: {logs: /opt/zeek/logs}  # --set params.logs=...
inputs:
  conn:
    events: ${params.logs}/*/conn.*.log*   # the rotated logs, and neither current/conn.log nor conn-summary
    modes: [id.orig_h, id.resp_h]
    time: ts
    resolution: 1min
    timezone: UTC               # the zone of your working day
steps:
  levels: {use: granularity, of: conn}
  model:  {use: cp, of: levels}
  ahead:  {use: forecast, of: model}
  report: {use: report, of: [model, ahead], title: Connections}
alerts: {every: 1d, false_alarms: 1mo, exit_code: 4}
checks: {max_rejected: 0.001}
