"""Reports that are computed from tasks: one task's, and totals over many."""
