"""What processes share: logs, queues, blobs and memory on NATS; limits and lists in Redis."""
