"""The one way to run over data, and the planner that keeps it within the memory budget."""
