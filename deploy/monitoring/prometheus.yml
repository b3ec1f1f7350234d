# Scrapes the two hosts of docs/deployment.md. Each must run `marl agent` with --metrics ADDRESS.
global:
  scrape_interval: 1m
  evaluation_interval: 1m

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: marl  # the alerts look for this name
    static_configs:
      - targets: ["10.0.0.11:7402", "10.0.0.12:7402"]
