"""The shapes of settings, rules and replies, shared by the server and the client."""
