"""Running jobs: in a supervisor's runner processes, or inside the user's own process."""
