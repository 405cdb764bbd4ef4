locked:
  # Endpoints are set up on purpose, never picked up from a personal key in the shell.
  detect: false

deny_tools: ["wipe*", "*drop_database*"]
deny_models: ["*-preview*", "*:free"]
deny_mcp: ["*server-puppeteer*"]
deny_plugins: ["*-experimental"]
deny_skills: ["*bypass*"]

rules:
  - id: protect-main
    effect: deny
    tool: "*push*"
    when: has(args.branch) && args.branch == "main"
    message: Open a pull request.

required_skills: [commit-messages]
