"""Users' own tables: an entity under a condition is a task, and a change of condition is a mapping."""
