"""The durable data in NATS JetStream: task logs, step journals, queues, blobs and memory."""
