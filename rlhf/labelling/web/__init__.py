"""The labelling page: its Flask app, request guards, service and static files."""
