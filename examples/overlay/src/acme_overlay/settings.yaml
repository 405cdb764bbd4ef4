# Defaults: users and projects may change these. What they may not change is in policy.yaml.
acme:
  team: unassigned
  help: https://wiki.acme.example/agents

workspace:
  max_results: 100
