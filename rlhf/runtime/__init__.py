"""Process-level services: devices, distributed collectives, seeding and the console."""
