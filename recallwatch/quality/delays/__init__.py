"""How long labels take to arrive, and which of them are overdue."""
