"""Finding plugins, reading what they declare, and settling who gets which name."""
