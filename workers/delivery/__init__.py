"""Takes notifications from the outbox to webhooks, Alertmanager and the services of Apprise."""
