"""What knows DVC, and where a workspace keeps its files."""
