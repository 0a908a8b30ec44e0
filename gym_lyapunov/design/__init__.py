"""The main job: from a task to scored, proved and exported controllers."""
