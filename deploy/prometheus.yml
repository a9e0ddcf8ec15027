# An example configuration: promtool check config deploy/prometheus.yml

rule_files: [prometheus-rules.yml]

scrape_configs:
  - job_name: recallwatch
    scrape_interval: 30s
    params:
      window: [1h]
    # For a server with tokens, use one with the read right:
    # authorization:
    #   credentials_file: /etc/prometheus/recallwatch-token
    static_configs:
      - targets: ["127.0.0.1:8000"]
