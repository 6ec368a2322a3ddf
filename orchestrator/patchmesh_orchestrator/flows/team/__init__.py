"""The `team` flow, in which a PM, a tech lead, engineers and QA build a product from a PRD."""
