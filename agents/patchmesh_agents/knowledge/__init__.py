"""Outside knowledge: gathering the documents for a task, and letting agents search them."""
