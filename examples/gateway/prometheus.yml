global:
  scrape_interval: 2s

scrape_configs:
  - job_name: hostcore
    authorization: {credentials: "${METRICS_TOKEN}"}
    static_configs: [{targets: ["${REPLICA_1}", "${REPLICA_2}"]}]
