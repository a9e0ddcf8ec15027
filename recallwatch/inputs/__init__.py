"""The rules for what a value means, shared by the API, the client, `import` and the sources."""
