"""What is kept in Redis and can be rebuilt from NATS: the ledger, locks and lists."""
