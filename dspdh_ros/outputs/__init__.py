"""What becomes of a pose: messages, tables and pictures."""
