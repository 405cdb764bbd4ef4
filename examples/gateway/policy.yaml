# Both replicas follow an edit of this file within 2 s.
rules:
  - id: engineers-deploy
    effect: deny
    tool: tracker__deploy
    when: '!("engineering" in principal.groups)'
  - id: support-refunds
    effect: deny
    tool: tracker__refund
    when: '!("support" in principal.groups)'
  - id: small-refunds
    effect: deny
    tool: tracker__refund
    when: args.amount > 100
    message: Ask the finance team.

rate_limits:
  - {id: few-deploys, tool: tracker__deploy, per_principal: 3/hour}

locked:
  limits.concurrent_calls: 16
