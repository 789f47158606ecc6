"""What several commands do alike: opening a project, applying, driving, and calling a server."""
