"""The recipes behind the shipped models: a tower copies a teacher, and a classifier follows."""
