"""The few-shot learners as users see them: training, models, tasks and their files."""
