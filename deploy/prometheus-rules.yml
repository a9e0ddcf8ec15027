# Every API process reports the same stored figures, so these take the maximum. Only the counters of rejected rows and
# refused requests belong to one process, and are summed.

groups:
  - name: recallwatch-models
    rules:
      # Leave this one out if recallwatch has an Alertmanager receiver, or each alert comes twice.
      - alert: RecallwatchRuleFiring
        expr: max by (model, rule) (recallwatch_alert_state{state="firing"}) unless on (model, rule) recallwatch_alert_muted
        labels: {severity: critical}
        annotations:
          summary: "Rule {{ $labels.rule }} of model {{ $labels.model }} is firing."

      - alert: RecallwatchRowsRejected
        expr: sum by (model) (rate(recallwatch_rejected_rows_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Rows for model {{ $labels.model }} are being rejected. The replies to the producer say why."

  - name: recallwatch-service
    rules:
      - alert: RecallwatchDown
        expr: absent(up{job="recallwatch"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No recallwatch API answers, or its Redis is away. No model is being watched."

      - alert: RecallwatchNoWorker
        expr: max(recallwatch_workers) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No worker is alive: events are stored, but not counted or judged."

      - alert: RecallwatchLagging
        expr: max by (model) (recallwatch_lag_seconds) > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Events of model {{ $labels.model }} wait {{ $value | humanizeDuration }} to be counted. Add workers."

      # Leave this one out, too, if recallwatch has an Alertmanager receiver.
      - alert: RecallwatchStoreNearlyFull
        expr: min by (server, resource) (recallwatch_store_free_bytes - recallwatch_store_reserve_bytes) < 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The store at {{ $labels.server }} is running out of {{ $labels.resource }}."

      - alert: RecallwatchNearTheCapOfIds
        expr: max by (model) (recallwatch_held_ids) > 0.9 * scalar(min(recallwatch_max_ids))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Model {{ $labels.model }} will soon forget ids early, or refuse events. Raise RECALLWATCH_MAX_IDS."

      - alert: RecallwatchRefusingRequests
        expr: sum by (status) (rate(recallwatch_refused_requests_total{status=~"429|5.."}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "recallwatch keeps answering requests with {{ $labels.status }}."

      - alert: RecallwatchEntriesSetAside
        expr: max by (model) (recallwatch_set_aside_entries) > 0
        labels: {severity: warning}
        annotations:
          summary: "Some events of model {{ $labels.model }} could not be counted, and wait to be replayed."

      - alert: RecallwatchSourceNotRunning
        expr: max by (source) (recallwatch_source_state{state!="running"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Source {{ $labels.source }} is failing or has stopped. GET /v1/sources says why."

      - alert: RecallwatchDeliveryStuck
        expr: max by (receiver) (recallwatch_delivery_pending) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Alerts are not reaching receiver {{ $labels.receiver }}. GET /v1/receivers says why."
