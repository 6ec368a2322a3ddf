"""Semantic search: embedding models, vector stores, reranking, and fusion with keyword search."""
