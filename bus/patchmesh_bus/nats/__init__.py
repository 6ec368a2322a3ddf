"""What is stored in NATS JetStream: task logs, journals, queues, blobs and memory."""
