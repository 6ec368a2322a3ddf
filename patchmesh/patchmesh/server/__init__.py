"""The entry points for remote callers: HTTP, NATS and webhooks."""
