"""What policy says of each use: rules, redaction and limits. Nothing switches this plugin off."""
