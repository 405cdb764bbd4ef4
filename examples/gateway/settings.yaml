# Each replica's settings. hostcore fills in the variables, which up.py sets.
serve:
  url: http://${GATEWAY}/mcp
  oidc:
    issuer: http://${PROVIDER}
    scopes: mcp
  metrics_token: ${METRICS_TOKEN}

limits:
  redis_url: redis://:${REDIS_PASSWORD}@${REDIS}/0

forge:
  enabled: true
  database_url: postgresql://forge:${POSTGRES_PASSWORD}@${POSTGRES}/postgres

activity:
  file: /dev/stdout

mcp:
  tracker:
    url: http://${TRACKER}/mcp
    headers:
      X-User: ${principal.id}
      X-Key: ${TRACKER_KEY}
