"""MuJoCo tasks."""
